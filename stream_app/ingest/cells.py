"""Gives the cells of a text file the types that JSON or Parquet would have."""

import re
from collections.abc import Callable, Iterable
from typing import Any

from schemas.fields import unpacked

_NUMBER = re.compile(r"-?(0|[1-9]\d{0,17})(\.\d+)?(e[+-]?\d+)?$", re.IGNORECASE)


def attribute_reader(cells: Iterable[str]) -> Callable[[str], Any]:
    """Returns how to read a column, by what all of its cells are."""
    numbers = truths = packed = True
    has_bars = False
    for text in cells:
        numbers = numbers and bool(_NUMBER.match(text))
        truths = truths and text.lower() in ("true", "false")
        packed = packed and unpacked(text) is not text
        has_bars = has_bars or bool(re.search(r"\S\|\S", text))
    if numbers:
        return lambda text: int(text) if text.lstrip("-").isdigit() else float(text)
    if truths:
        return lambda text: text.lower() == "true"
    if packed:
        return unpacked
    return (lambda text: text.split("|")) if has_bars else str
