from collections.abc import Callable

Progress = Callable[[str, float], None]
"""Told a stage's name and how much of it is done, from 0 to 1."""


def silent(stage: str, done: float) -> None:
    pass
