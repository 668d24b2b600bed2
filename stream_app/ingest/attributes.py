"""Gives a text file's item attributes the types that JSON or Parquet would have."""

import csv
import re
from dataclasses import dataclass, field
from typing import Any

from schemas.fields import unpacked
from schemas.mapping.paths import NULLS
from stream_app.ingest.numbers import is_ambiguous, plain_number, possible_marks

_GAPS = NULLS | {"inf", "-inf", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!"}
_NO_QUANTITY = re.compile(r"0\d|\d{19}|\d+[eE]\d")  # a postcode, say, or an id
_WITH_BARS = re.compile(r"[^|]{0,50}\S(\|\S[^|]{0,50})+")


@dataclass
class AttributeColumn:
    """Learns a column's type from all of its cells, and then reads them."""

    separator: str
    marks: set[str] = field(default_factory=lambda: {".", ","})  # that all its numbers allow
    has_unclear_numbers: bool = False
    has_only_truths: bool = True
    has_only_brackets: bool = True
    has_bars: bool = False

    def learn(self, text: str) -> None:
        if text in _GAPS:
            return
        if self.marks:
            self.marks &= set() if _NO_QUANTITY.match(text) else set(possible_marks(text))
            self.has_unclear_numbers |= is_ambiguous(text) and (
                "," in text or self.separator == ";"
            )
        self.has_only_truths &= text.lower() in ("true", "false")
        self.has_only_brackets &= _is_bracketed(text)
        self.has_bars |= "|" in text and bool(_WITH_BARS.fullmatch(text))

    def read(self, text: str) -> Any:
        # Between commas, "12,65" is more often two ids than a price.
        has_unlikely_mark = self.marks == {self.separator}
        is_unclear = len(self.marks) == 2 and self.has_unclear_numbers
        has_numbers = self.marks and not has_unlikely_mark and not is_unclear
        if text in _GAPS and (has_numbers or self.has_only_truths or self.has_only_brackets):
            return None
        if has_numbers:
            number = plain_number(text, "." if "." in self.marks else ",")
            return int(number) if number.lstrip("-").isdigit() else float(number)
        if self.has_only_truths:
            return text.lower() == "true"
        return listed(text, r"\|") if self.has_only_brackets or self.has_bars else text


def listed(text: str, separators: str) -> Any:
    """Reads a list as JSON, Python, Spark or PostgreSQL write it, or with only separators."""
    if text != "{}" and (inside := unpacked(text)) is not text:
        return inside
    if _is_bracketed(text):
        parts = next(csv.reader([" ".join(text[1:-1].split())], skipinitialspace=True), [])
    else:
        parts = re.split(separators, text)
    return [part.strip() for part in parts if part.strip()]


def _is_bracketed(text: str) -> bool:
    return text[:1] + text[-1:] in ("[]", "{}")
