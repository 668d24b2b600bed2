"""Chooses the event's time among a file's columns, by their names and their first values."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from schemas.errors import InvalidRecordError, StreamrecError
from schemas.fields import parse_timestamp, wall_clock_ms
from schemas.mapping.times import TIME_OF_DAY, DateOrder, evident_order, standard_time

_DAY_MS = 86_400_000
_EARLIEST_MS = 10**11  # a column with smaller numbers counts something
_TIME_WORDS = re.compile(r"\b(at|date|day|dt|datetime|time|timestamp|ts|tstamp|uts|hour)\b")
_OTHER_TIMES = re.compile(
    r"updat|modif|birth|sign ?up|regist|releas|publish|expir|load|export|ingest|insert|sync|delet"
    r"|receiv|process|previous|first|last|join|ship|deliver|duration|elapsed"
    r"|(watch|play|dwell|view|listen|run|total) time"
)


class _Column(NamedTuple):
    name: str
    times: list[int | None]  # in the first rows
    step_ms: int  # a day, a second or a millisecond

    def refines(self, other: _Column) -> bool:
        """Returns whether it tells the same times as the other, more exactly."""
        slack_ms = 2 * other.step_ms if other.step_ms == _DAY_MS else other.step_ms  # for zones
        pairs = zip(self.times, other.times, strict=True)
        gaps = [abs(own - theirs) for own, theirs in pairs if own and theirs]
        is_filled = 2 * len(gaps) > sum(map(bool, other.times))
        return self.step_ms < other.step_ms and is_filled and max(gaps) < slack_ms


def choose_times(usual: Sequence[str], samples: Mapping[str, Sequence[Any]]) -> dict[str, str]:
    """Returns the columns for `timestamp` and `time_of_day`. `usual` have a usual name for it."""
    words = {name: re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", name).lower() for name in samples}
    names = [
        name
        for name in samples
        if name in usual
        or (_TIME_WORDS.search(words[name]) and not _OTHER_TIMES.search(words[name]))
    ]
    clocks = [name for name in names if _are_clocks(samples[name])]
    columns = [_measured(name, samples[name]) for name in names if name not in clocks]
    dated = [own for own in columns if any((time or 0) >= _EARLIEST_MS for time in own.times)]
    rivals = [own for own in dated if own.name in usual]
    rivals = rivals or [own for own in columns if own.name in usual] or dated
    if not rivals:
        return {"timestamp": usual[0]} if usual else {}
    best, *others = sorted(rivals, key=lambda own: own.step_ms)
    for other in others:
        if other.step_ms == best.step_ms and (other.times != best.times or not any(best.times)):
            raise ambiguous("timestamp", [best.name, other.name])
    finer = [own for own in dated if own.refines(best)]
    best = min(finer, key=lambda own: own.step_ms, default=best)
    if best.step_ms < _DAY_MS or not clocks:
        return {"timestamp": best.name}
    if len(clocks := [name for name in clocks if name in usual] or clocks) > 1:
        raise ambiguous("time_of_day", clocks)
    return {"timestamp": best.name, "time_of_day": clocks[0]}


def ambiguous(field: str, names: Sequence[str]) -> StreamrecError:
    both = " and ".join(map(repr, names))
    return StreamrecError(f"{both} could each be {field}: choose with --column {field}=...")


def _are_clocks(values: Sequence[Any]) -> bool:
    filled = [str(value) for value in values if value]
    return 2 * sum(bool(TIME_OF_DAY.match(text)) for text in filled) > len(filled)


def _measured(name: str, values: Sequence[Any]) -> _Column:
    orders = {evident_order(str(value)) for value in values}
    order: DateOrder = "mdy" if "mdy" in orders else "dmy"
    times: list[int | None] = [None] * len(values)
    for row, value in enumerate(values):
        with suppress(InvalidRecordError):
            text = standard_time(str(value), lambda _: order)
            times[row] = parse_timestamp(text, wall_clock_ms())
    steps = (_DAY_MS, 1000, 1)
    step_ms = next(step for step in steps if all((time or 0) % step == 0 for time in times))
    return _Column(name, times, step_ms)
