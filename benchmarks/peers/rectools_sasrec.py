"""Trains RecTools' SASRec for a given time, and prints its accuracy along the way.

It runs in an environment of its own.
"""

import json
import logging
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Trainer
from rectools.dataset import Dataset
from rectools.models import SASRecModel


def quiet_trainer():
    off = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
    return Trainer(accelerator="cpu", **dict.fromkeys(off, False))


def main(histories: dict[str, list[str]], seconds: float, enough: float) -> None:
    """Each user's last item is the target."""
    rows = [(user, item, n) for user, own in histories.items() for n, item in enumerate(own[:-1])]
    frame = pd.DataFrame(rows, columns=["user_id", "item_id", "datetime"]).assign(weight=1.0)
    dataset = Dataset.construct(frame.assign(datetime=pd.to_datetime(frame["datetime"], unit="s")))
    model = SASRecModel(
        n_blocks=2,
        n_heads=2,
        n_factors=64,
        session_max_len=64,
        lr=0.003,
        get_trainer_func=quiet_trainer,
    )
    spent, curve = 0.0, []
    while spent < seconds:
        started = time.monotonic()
        model.fit_partial(dataset, min_epochs=5, max_epochs=5)
        spent += time.monotonic() - started
        lists = model.recommend(list(histories), dataset, k=10, filter_viewed=True)
        hits = lists[lists["item_id"] == lists["user_id"].map(lambda user: histories[user][-1])]
        curve.append((spent, float((1 / np.log2(1 + hits["rank"])).sum() / len(histories))))
        if curve[-1][1] >= enough:
            break
    print(json.dumps(curve))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    main(json.loads(Path(sys.argv[1]).read_text()), *map(float, sys.argv[2:]))
