"""What became of a file's rows."""

import re
from collections import Counter
from dataclasses import dataclass, field

_LINES_SHOWN = 5
_MAX_CAUSES = 30
_MAX_IGNORED = 100
_OTHERS = "others"


@dataclass
class Cause:
    example: str
    file: str  # where it first came up
    rows: int = 0
    lines: list[int] = field(default_factory=list)  # the first few in that file


@dataclass
class Tally:
    valid: int = 0
    numbered: int = 0  # events that equal an earlier row
    causes: dict[str, Cause] = field(default_factory=dict)  # of rejections
    skipped: Counter[str] = field(default_factory=Counter)  # by the mapping
    ignored: Counter[str] = field(default_factory=Counter)  # the values in unread columns
    columns: dict[str, str] = field(default_factory=dict)  # where each field was taken from

    @property
    def rejected(self) -> int:
        return sum(cause.rows for cause in self.causes.values())

    @property
    def first_rejection(self) -> str:
        cause = next(iter(self.causes.values()))
        return f"line {cause.lines[0]}: {cause.example}"

    def reject(self, file: str, line: int, message: str) -> None:
        kind = re.split(r"[:']", message, maxsplit=1)[0]
        if kind not in self.causes and len(self.causes) >= _MAX_CAUSES:
            kind, message = _OTHERS, f"other causes, such as {message}"
        cause = self.causes.setdefault(kind, Cause(message, file))
        cause.rows += 1
        if len(cause.lines) < _LINES_SHOWN and file == cause.file:
            cause.lines.append(line)

    def skip(self, name: str) -> None:
        has_room = name in self.skipped or len(self.skipped) < _MAX_CAUSES
        self.skipped[name if has_room else _OTHERS] += 1

    def ignore(self, column: str, values: int = 1) -> None:
        if values:
            has_room = column in self.ignored or len(self.ignored) < _MAX_IGNORED
            self.ignored[column if has_room else _OTHERS] += values
