"""Finds the items that users buy again, such as groceries. Any other leaves its buyer's lists."""

import numpy as np
import polars as pl

from engine.arrays import Flags, Floats, Ints
from engine.features import PURCHASE, UNKNOWN
from engine.training.data.dataset import Dataset

_BOUGHT_AGAIN_ABOVE = 0.1  # of an item's buyers
_SAME_ORDER_MS = 3_600_000
_PRIOR_BUYERS = 5.0
_TELLING_BUYERS = 20  # of a label's items together


def bought_again(data: Dataset) -> Flags:
    """Returns a flag for each item. That of the unknown one is for all that appear later.

    An item with few buyers goes by its most specific label that has enough, or by the whole log.
    """
    purchases = np.flatnonzero(data.types == PURCHASE)
    columns = {"user": data.users, "item": data.items, "time": data.times}
    time = pl.col("time")
    is_later_order = (time.max() - time.min() > _SAME_ORDER_MS) | (time.max() == 0)
    buyers = (
        pl.DataFrame({name: column[purchases] for name, column in columns.items()})
        .group_by("user", "item")
        .agg(returned=is_later_order & (pl.len() > 1))
    )
    items = buyers["item"].to_numpy()
    bought = np.bincount(items, minlength=data.item_count).astype(float)
    returned = np.bincount(items, buyers["returned"].to_numpy(), data.item_count)
    overall = returned.sum() / (bought.sum() + _PRIOR_BUYERS)
    prior = _rates_of_like_items(data.catalogue.content, returned, bought, overall)
    flags: Flags = returned + _PRIOR_BUYERS * prior > _BOUGHT_AGAIN_ABOVE * (bought + _PRIOR_BUYERS)
    return flags


def _rates_of_like_items(content: Ints, returned: Floats, bought: Floats, overall: float) -> Floats:
    label_returned, label_bought = (
        np.bincount(content.ravel(), np.repeat(each, content.shape[1]))
        for each in (returned, bought)
    )
    rates = (label_returned + _PRIOR_BUYERS * overall) / (label_bought + _PRIOR_BUYERS)
    is_telling = label_bought >= _TELLING_BUYERS
    is_telling[UNKNOWN] = False
    specific = np.where(is_telling, label_bought, np.inf)[content].argmin(1)
    labels = content[np.arange(len(content)), specific]
    return np.where(is_telling[labels], rates[labels], overall)
