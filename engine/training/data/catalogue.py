"""Chooses a model's vocabulary and turns item content and profiles into indices."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from engine.arrays import Floats, Ints
from engine.features import MAX_ATTRIBUTES
from engine.log import Log
from engine.training.data.item_attributes import chosen_attributes
from engine.vocabulary import Names, Vocabulary, content_labels
from schemas.catalogue import Item, User

_MAX_LABELS_PER_ITEM = 24
_MIN_USERS_PER_ATTRIBUTE = 20
_NO_RECORD = Item("")


@dataclass(frozen=True)
class Catalogue:
    vocabulary: Vocabulary
    content: Ints  # [items, labels]
    durations_ms: Floats  # [items], 0 where unknown

    @classmethod
    def of(cls, log: Log) -> Catalogue:
        """Items are numbered by popularity, which lets a top-k scan skip nearly all later ones."""
        seen = (
            log.events.group_by("item_id")
            .agg(pl.len(), pl.col("duration_ms").median().fill_null(0))
            .sort("len", "item_id", descending=[True, False])
        )
        durations = dict(zip(seen["item_id"], seen["duration_ms"], strict=True))
        for item in sorted(log.items, key=lambda item: item.item_id):
            durations[item.item_id] = item.duration_ms or durations.get(item.item_id, 0)

        records, chosen = {item.item_id: item for item in log.items}, chosen_attributes(log.items)
        labels_of = {}
        for item_id, duration in durations.items():
            own = records.get(item_id, _NO_RECORD)
            fields = own.creator, own.categories, own.attributes
            labels_of[item_id] = content_labels(duration, *fields, chosen)
        uses = Counter(label for labels in labels_of.values() for label in labels)
        # A label that only one item has says no more than that item's id.
        labels = sorted(label for label, count in uses.items() if count > 1)
        vocabulary = Vocabulary(Names(list(durations), labels, _attributes(log.users), [], chosen))

        content = np.zeros((len(vocabulary), _MAX_LABELS_PER_ITEM), np.int32)
        for row, names in zip(vocabulary.items(list(labels_of)), labels_of.values(), strict=True):
            shared = vocabulary.labels(names)[:_MAX_LABELS_PER_ITEM]
            content[row, : len(shared)] = shared
        widest = max(1, int(np.count_nonzero(content, axis=1).max()))
        return cls(
            vocabulary, content[:, :widest].copy(), np.array([0, *durations.values()], float)
        )

    def label_shares(self, taken_items: Ints) -> Floats:
        """For each label, the share of `taken_items` that have it."""
        uses = np.bincount(taken_items, minlength=len(self.content)) / len(taken_items)
        weights = np.repeat(uses, self.content.shape[1])
        return np.bincount(self.content.ravel(), weights).astype(np.float32)


def _attributes(users: list[User]) -> list[tuple[str, str]]:
    uses = Counter(pair for user in users for pair in user.attributes.items())
    common = sorted(pair for pair, count in uses.items() if count >= _MIN_USERS_PER_ATTRIBUTE)
    users_with: Counter[str] = Counter()
    for name, value in common:
        users_with[name] += uses[name, value]
    kept = dict(users_with.most_common(MAX_ATTRIBUTES))
    return [pair for pair in common if pair[0] in kept]
