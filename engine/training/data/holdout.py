"""The encoder looks too good on events that it was fitted on, so the ranker needs others."""

import numpy as np

from engine.arrays import Ints
from engine.training.data.dataset import Dataset
from engine.training.data.fairness import fair_rows
from engine.training.data.labels import TaskExamples

_IMPRESSION_SHARE = 0.3
_RECENT_SHARE = 0.15
_PASSING_SHARE = 0.2
_TAIL_SHARE = 0.06
_NEWCOMER_SHARE = 0.03


def hold_out(data: Dataset, examples: TaskExamples, limit: int, seed: int) -> Ints:
    """For each user, the first event that the encoder does not see before its final fit."""
    if examples.given == "impression":
        cuts = _by_time(data, examples, limit)
        held = data.token_events[data.predictable] >= cuts[data.token_users[data.predictable]]
        if 0 < held.mean() < 0.5:
            return cuts
    if data.is_chronological or _has_passing_visitors(data):
        return _newest(data, limit)
    return _by_user(data, limit, np.random.default_rng(seed))


def _has_passing_visitors(data: Dataset) -> bool:
    """Where many users take a single step, the next lists are for new users, not for these."""
    steps = np.bincount(data.token_users[data.predictable])
    return bool(np.mean(steps[steps > 0] == 1) > _PASSING_SHARE)


def _newest(data: Dataset, limit: int) -> Ints:
    """Then the ranker meets what it will serve: an encoder that ages, and items that it lacks."""
    events = data.token_events[data.predictable]
    events = events[fair_rows(data.users[events])]
    held = max(1, min(limit, int(_RECENT_SHARE * len(events))))
    return data.cuts_after(data.order < np.sort(data.order[events])[-held])


def _by_time(data: Dataset, examples: TaskExamples, limit: int) -> Ints:
    """A cut that depended on outcomes, as one by take-ups does, would bias the heads' rates."""
    held = max(1, min(limit, int(_IMPRESSION_SHARE * len(examples))))
    return data.cuts_after(data.order < np.sort(examples.order)[-held])


def _by_user(data: Dataset, limit: int, random: np.random.Generator) -> Ints:
    """Each user's last take-ups, and a few short histories whole, to stand for new users."""
    counts = np.bincount(data.token_users[data.predictable], minlength=data.user_count)
    share = min(_TAIL_SHARE, limit / counts.sum())
    held = np.minimum(counts, np.maximum(1, np.round(share * counts).astype(np.int64)))
    # Where most users have a single take-up, holding out all of those would leave nothing.
    held[(counts == 1) & (random.random(data.user_count) > 0.2)] = 0
    newcomer = (counts <= np.median(counts)) & (random.random(data.user_count) < _NEWCOMER_SHARE)
    held[newcomer] = counts[newcomer]
    shuffled = random.permutation(data.user_count)
    held[shuffled[np.cumsum(held[shuffled]) > limit + held.max()]] = 0

    cuts = data.starts[1:].copy()
    first_held = (np.cumsum(counts) - held)[held > 0]
    cuts[held > 0] = data.token_events[data.predictable[first_held]]
    return cuts


def rows_of_random_users(users: Ints, limit: int, random: np.random.Generator) -> Ints:
    """Ascending rows of whole users, but for the one at which the limit is reached."""
    rank = random.permutation(int(users.max(initial=0)) + 1)[users]
    return np.sort(np.argsort(rank, kind="stable")[-limit:])
