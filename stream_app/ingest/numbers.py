"""Numbers as spreadsheets write them, with separators for thousands or a decimal comma."""

import re

_DECORATION = re.compile(r"(?<=\d)[ '\u00a0\u202f](?=\d{3}(?!\d))|\s?[$€£¥]\s?")
_AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_FORMS = {
    ".": re.compile(r"-?(\d{1,3}(,\d{3})+|\d+)(\.\d+)?([eE][+-]?\d\d?)?"),
    ",": re.compile(r"-?(\d{1,3}(\.\d{3})+|\d+)(,\d+)?([eE][+-]?\d\d?)?"),
}


def possible_marks(text: str) -> str:
    """Returns the decimal marks with which the text is a number: none, one or both."""
    bare = _DECORATION.sub("", text)
    return "".join(mark for mark, form in _FORMS.items() if form.fullmatch(bare))


def is_ambiguous(text: str) -> bool:
    """Returns whether the decimal mark decides the number's size, as in 1.500."""
    return bool(_AMBIGUOUS.fullmatch(_DECORATION.sub("", text)))


def plain_number(text: str, mark: str | None = None) -> str:
    """Returns the text as Python reads numbers, or unchanged if it is no number."""
    if not (mark := mark or possible_marks(text)[:1]):
        return text
    return _DECORATION.sub("", text).replace("," if mark == "." else ".", "").replace(",", ".")
