"""Chooses a model's token types, task heads and situations from what its log has enough of."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np
import polars as pl

from engine import features as f
from engine.arrays import Ints
from engine.history.situations import CLOCKS, CONTEXT_PREFIX
from engine.history.token_coding import token_type_name
from schemas.event_types import POSITIVE_TYPES, EventType

_MIN_EVENTS = 10  # of a type that gets a token and, if it is positive, a head
_MOST_TYPES = 64
_MIN_TOKENS, _MIN_USERS = 30, 5  # with a context's value, which keeps sessions' ids out
_MOST_VALUES = 1000  # of one field
# In a shorter log an hour or a weekday stands for a date, and would bring back that date's items.
_SHORTEST_SPAN_MS = {"hour": 3 * 86_400_000, "weekday": 14 * 86_400_000}

Kind = tuple[int, str | None]
"""An event's type, and its name if the type is a declared one."""


def frequent_kinds(events: pl.DataFrame) -> list[Kind]:
    """Returns those beyond the types that every model has."""
    counts = events.filter(pl.col("type") > EventType.IMPRESSION).group_by("type", "name").len()
    frequent = counts.filter(pl.col("len") >= _MIN_EVENTS).sort("len", "type", "name")
    return list(frequent.tail(_MOST_TYPES).select("type", "name").sort("type", "name").iter_rows())


def task_name(kind: int, name: str | None) -> str | None:
    return name or EventType(kind).label if kind in POSITIVE_TYPES else None


def layout_for(kinds: Sequence[Kind], situations: Sequence[tuple[str, str]]) -> f.Layout:
    token_types = (*f.LAYOUT.token_types, *(token_type_name(*kind) for kind in kinds))
    *outcomes, watch_time = f.LAYOUT.tasks
    return msgspec.structs.replace(
        f.LAYOUT,
        token_features=f.LAYOUT.token_features | {"types": len(token_types)},
        token_types=token_types,
        tasks=(*outcomes, *filter(None, (task_name(*kind) for kind in kinds)), watch_time),
        situations=tuple(sorted({field for field, _ in situations})),
        situation_values=len(situations),
    )


def clock_values(times: Ints) -> list[tuple[str, str]]:
    """Takes times that tell when the events happened. A few stray ones do not lengthen the span."""
    first, last = np.quantile(times[times > 0], [0.005, 0.995])
    return [
        (field, str(step))
        for field, (_, steps) in CLOCKS.items()
        if last - first >= _SHORTEST_SPAN_MS[field]
        for step in range(steps)
    ]


def context_values(
    contexts: Sequence[dict[str, str] | None], context_of: Ints, users: Ints
) -> list[tuple[str, str]]:
    """Takes the distinct contexts, and each token's context and user."""
    rows = [
        (number, CONTEXT_PREFIX + name, value.casefold())
        for number, context in enumerate(contexts)
        for name, value in (context or {}).items()
    ]
    schema = pl.Schema({"context": pl.Int64, "field": pl.String, "value": pl.String})
    tokens = pl.DataFrame({"context": context_of.astype(np.int64), "user": users})
    counts = (
        tokens.group_by("context", "user")
        .len()
        .join(pl.DataFrame(rows, schema, orient="row"), "context")
        .group_by("field", "value")
        .agg(tokens=pl.col("len").sum(), users=pl.col("user").n_unique())
        .filter(pl.col("tokens").is_between(_MIN_TOKENS, len(users) - _MIN_TOKENS))
        .filter(pl.col("users") >= _MIN_USERS)
        .sort("tokens", "field", "value", descending=True)
        .filter(pl.int_range(pl.len()).over("field") < _MOST_VALUES)
    )
    coverage = Counter[str]()
    for field, covered in counts.select("field", "tokens").iter_rows():
        coverage[field] += covered
    kept = dict(coverage.most_common(f.MAX_SITUATIONS - len(CLOCKS)))
    return sorted(pair for pair in counts.select("field", "value").iter_rows() if pair[0] in kept)
