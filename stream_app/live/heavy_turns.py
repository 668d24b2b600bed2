"""Keeps users with a huge history from taking the scoring thread from everyone else."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_SHARE = 0.1  # of the thread's time


class HeavyTurns:
    def __init__(self) -> None:
        self._next = 0.0

    def seconds_to_wait(self) -> float:
        return max(0, self._next - time.monotonic())

    @contextmanager
    def turn(self) -> Iterator[None]:
        """The longer a turn takes, the later the next one comes."""
        started = time.monotonic()
        yield
        self._next = started + (time.monotonic() - started) / _SHARE
