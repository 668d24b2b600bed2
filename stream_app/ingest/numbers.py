"""Numbers as spreadsheets write them, with separators for thousands or a decimal comma."""

import re
from collections.abc import Callable, Iterable

from schemas.errors import StreamrecError

_GROUPING = re.compile(r"(?<=\d)[ '\u00a0\u202f](?=\d{3})")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}$")
_WITH_POINT = re.compile(r"(\d{1,3}(,\d{3})+|\d+)(\.\d+)?$")
_WITH_COMMA = re.compile(r"(\d{1,3}(\.\d{3})+|\d+)(,\d+)?$")


def _decimal_mark(text: str) -> str | None:
    """None where the text fits both conventions, or neither."""
    point, comma = bool(_WITH_POINT.match(text)), bool(_WITH_COMMA.match(text))
    return None if point == comma else "." if point else ","


def _plain(text: str, mark: str) -> str:
    return text.replace("," if mark == "." else ".", "").replace(",", ".")


def unambiguous_number(text: str) -> str:
    """The text as Python reads numbers, or unchanged."""
    joined = _GROUPING.sub("", text)
    if mark := _decimal_mark(joined):
        return _plain(joined, mark)
    return joined if joined.isdigit() else text


class NumberReader:
    def __init__(self, all_values: Callable[[], Iterable[object]]) -> None:
        """The file's other numbers settle what 1,500 means."""
        self._all_values = all_values
        self._mark: str | None = None

    def read(self, text: str, line: int) -> str:
        if text.isdigit():
            return text
        if not _AMBIGUOUS.match(text):
            return unambiguous_number(text)
        if self._mark is None:
            texts = (
                _GROUPING.sub("", each) for each in self._all_values() if isinstance(each, str)
            )
            marks = set(filter(None, map(_decimal_mark, texts)))
            if len(marks) != 1:
                raise StreamrecError(
                    f"line {line}: {text!r} could have decimals or thousands: "
                    "save milliseconds as whole numbers without separators"
                )
            self._mark = marks.pop()
        return _plain(text, self._mark)
