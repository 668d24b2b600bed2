"""streamrec for notebooks and scripts.

import streamrec

model = streamrec.fit("events.csv", items="items.csv")
streamrec.to_frame(model.recommend("u1", k=10))
"""

import stream_app  # noqa: F401  It sets the environment that our libraries read on import.
from engine.evaluation.report import Report
from schemas.errors import StreamrecError
from schemas.recommendation import Recommendation, ScoredItem
from streamrec.fitting import Data, fit
from streamrec.frames import to_frame
from streamrec.model import Model, open

__all__ = [
    "Data",
    "Model",
    "Recommendation",
    "Report",
    "ScoredItem",
    "StreamrecError",
    "fit",
    "open",
    "to_frame",
]
