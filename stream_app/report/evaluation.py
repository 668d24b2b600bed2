"""Evaluates on the stored events."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal, NamedTuple

from engine.config import Config
from engine.evaluation import report
from engine.evaluation.split import Split
from engine.training.progress import Progress
from schemas.errors import StreamrecError
from schemas.fields import wall_clock_ms
from stream_app.live.recommenders import replay_recommender, served_model
from stream_app.settings import Settings
from stream_app.store.log_reader import read_log
from stream_app.store.stores import Stores


class Method(NamedTuple):
    split: Literal["time", "leave-one-out"] = "time"
    test_share: float = 0.1
    cut_ms: int | None = None
    k: int = 10


def evaluate_store(
    settings: Settings, stores: Stores, subject: int | Config, method: Method, progress: Progress
) -> report.Report:
    """Judges a version on the events after it, or trains with a config on the earlier ones."""
    cut_ms = method.cut_ms
    if isinstance(subject, int):
        learned_until = stores.registry.version(subject).manifest.facts.newest_timestamp
        if cut_ms is not None and cut_ms <= learned_until:
            raise StreamrecError(f"version {subject} was trained on events after --cut")
        cut_ms = cut_ms or learned_until + 1
    log = read_log(stores, progress, stores.events.last_arrival())
    is_in_time = method.split == "time"
    split = (
        Split.in_time(log, method.test_share, cut_ms) if is_in_time else Split.leave_one_out(log)
    )
    if isinstance(subject, int):
        model = served_model(settings, str(subject), stores.bundles.load(subject))
    else:
        from stream_app.trainer.training import train_bundle

        with TemporaryDirectory() as folder:
            bundle = train_bundle(split.training_log, subject, Path(folder), progress)
        model = served_model(settings, "unregistered", bundle)
    known_until = min(wall_clock_ms(), int(split.data.times.max()))
    recommender = replay_recommender(settings, stores, model)
    return report.evaluate(split, recommender, method.k, known_until, progress)
