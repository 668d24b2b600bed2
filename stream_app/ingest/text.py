"""Cuts text into lines or JSON objects, without ever holding much more than one record."""

import json
import re
from collections.abc import Iterator
from typing import TextIO

from schemas.errors import InvalidRecordError, StreamrecError
from schemas.fields import decode_object
from schemas.limits import MAX_RECORD_BYTES
from schemas.mapping.paths import Fields

_JSON = re.compile(r'\s*(```\w*\s*)?(\[\s*)?\{\s*"')
_NOT_ONE_A_LINE = re.compile(r'\s*+(```|\[|\{\s*?\n|.*?\}\{")')
_BETWEEN_OBJECTS = re.compile(r"(?:[\s,\[\]]|```\w*)++")
_START_CHARACTERS = 16_384


def bounded_lines(text: TextIO) -> Iterator[str]:
    """Yields lines. Of one that is too long, only that fault and any open quote are kept."""
    while line := text.readline(MAX_RECORD_BYTES + 1):
        if len(rest := line) > MAX_RECORD_BYTES:
            quotes = line.count('"')
            while rest and not rest.endswith(("\n", "\r")):
                quotes += (rest := text.readline(MAX_RECORD_BYTES)).count('"')
            line = '"' * (quotes % 2) + "x" * MAX_RECORD_BYTES + "\n"
        yield line


def looks_like_json(text: TextIO) -> bool:
    return bool(_JSON.match(_start(text)))


def json_objects(text: TextIO) -> Iterator[tuple[int, Fields | InvalidRecordError]]:
    """Yields each object with its line. In JSON Lines, a broken one spoils no other."""
    is_streamed = _NOT_ONE_A_LINE.match(_start(text))
    for line, piece in _values(text) if is_streamed else enumerate(bounded_lines(text), 1):
        try:
            if not piece.isspace():
                yield line, decode_object(piece.encode())
        except InvalidRecordError as error:
            yield line, error


def _start(text: TextIO) -> str:
    start = text.read(_START_CHARACTERS)
    text.seek(0)
    return start


def _values(text: TextIO) -> Iterator[tuple[int, str]]:
    """Yields the texts of an array's elements, or of values that follow each other."""
    parse, window, start, line, depth = json.JSONDecoder().raw_decode, "", 0, 1, 0
    while True:
        if len(window) - start <= MAX_RECORD_BYTES and (more := text.read(2 * MAX_RECORD_BYTES)):
            window, start = window[start:] + more, 0
        if start == len(window):
            break
        if gap := _BETWEEN_OBJECTS.match(window, start):
            end, depth = gap.end(), depth + gap[0].count("[") - gap[0].count("]")
        else:
            try:
                _, end = parse(window, start)
            except ValueError, RecursionError:
                raise StreamrecError(
                    f"line {line} begins no valid JSON of at most {MAX_RECORD_BYTES} bytes"
                ) from None
            yield line, window[start:end]
        start, line = end, line + window.count("\n", start, end)
    if depth:
        raise StreamrecError(f"it ends on line {line}, inside a JSON array")
