"""Leaves out of training a crawler's excess, and the items that are gone."""

from dataclasses import replace

import numpy as np
import polars as pl

from engine.config import TextConfig
from engine.log import Log
from engine.runtime.bundle import Bundle
from engine.training.data.dataset import Dataset
from engine.training.data.fairness import OF_EVENTS, fair_count
from engine.training.data.text_encoding import encode_texts


def training_dataset(log: Log, text: TextConfig, parent: Bundle | None = None) -> Dataset:
    """Its `arrivals` are rows of the whole log."""
    events = log.events.with_row_index("row").sort("timestamp", maintain_order=True)
    counts = events["user_id"].value_counts()["count"].to_numpy().astype(np.int64)
    most = fair_count(counts, OF_EVENTS)
    if most < counts.max():
        events = events.filter(pl.int_range(pl.len(), 0, -1).over("user_id") <= most)

    # A withdrawn item stays for a while, since it still tells what its users like.
    withdrawn = {item.item_id for item in log.items if not item.available}
    gone = withdrawn - set(events["item_id"][len(events) // 2 :].unique()) if withdrawn else set()
    events = events.filter(~pl.col("item_id").is_in(list(gone))).sort("row")
    items = [item for item in log.items if item.item_id not in gone]
    data = Dataset.of(Log(events.drop("row"), items, log.users))
    arrivals = events["row"].to_numpy().astype(np.int64)[data.arrivals]
    texts = encode_texts(items, data.catalogue.vocabulary, text, parent)
    return replace(data, arrivals=arrivals, texts=texts)
