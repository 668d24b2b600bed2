"""Cuts token sequences into padded batches."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from engine.arrays import Flags, Ints
from engine.training.data.dataset import Dataset


class Spans(NamedTuple):
    """Ranges of a data set's tokens, none of which crosses from one user to the next."""

    starts: Ints
    ends: Ints

    @property
    def tokens(self) -> int:
        return int((self.ends - self.starts).sum())


class Batch(NamedTuple):
    tokens: Ints  # [spans, longest]: indices of the data set's tokens
    real: Flags  # False on padding
    spans: Ints  # which spans these are


def learnable_spans(data: Dataset, visible_until: Ints) -> Spans:
    """For each user, the tokens that have a visible take-up after them."""
    visible = data.predictable[data.predictable < visible_until[data.token_users[data.predictable]]]
    last = visible[np.diff(data.token_users[visible], append=-1) != 0]
    return Spans(data.token_starts[data.token_users[last]], last)


def tails(data: Dataset, spans: Spans, token_cuts: Ints, window: int) -> Spans:
    """The part of each span from its user's cut on, with some context before it."""
    cuts = token_cuts[data.token_users[spans.starts]]
    starts = np.maximum(spans.starts, np.minimum(cuts - 8, spans.ends - window))
    return Spans(starts[cuts <= spans.ends], spans.ends[cuts <= spans.ends])


def random_windows(spans: Spans, window: int, random: np.random.Generator) -> Spans:
    """Every token is in one window. Long spans are cut at a random offset."""
    lengths = spans.ends - spans.starts
    shifts = np.where(lengths > window, random.integers(0, window, len(lengths)), 0)
    counts = -(-(lengths + shifts) // window)
    owner = np.repeat(np.arange(len(counts)), counts)
    number = np.arange(len(owner)) - np.repeat(np.cumsum(counts) - counts, counts)
    starts = (spans.starts - shifts)[owner] + number * window
    return Spans(
        np.maximum(starts, spans.starts[owner]), np.minimum(starts + window, spans.ends[owner])
    )


def batches(spans: Spans, batch_tokens: int, random: np.random.Generator) -> Iterator[Batch]:
    """Spans of like length go together, so that little is padding."""
    lengths = spans.ends - spans.starts
    longest_first = np.argsort(-(lengths * (1 + 0.3 * random.random(len(lengths)))))
    groups, start = [], 0
    while start < len(lengths):
        size = max(1, batch_tokens // int(lengths[longest_first[start : start + 16]].max()))
        groups.append(longest_first[start : start + size])
        start += size
    for group in (groups[index] for index in random.permutation(len(groups))):
        tokens = spans.starts[group, None] + np.arange(lengths[group].max())
        real = tokens < spans.ends[group, None]
        yield Batch(np.where(real, tokens, 0), real, group)
