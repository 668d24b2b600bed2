"""Two plays in a date-only export are two events, so a repeated row gets an id."""

import hashlib
import sqlite3
from collections.abc import Sequence

import msgspec

from schemas.event import Event

_SCHEMA = """
    PRAGMA journal_mode=OFF; PRAGMA cache_size=-32768;
    CREATE TABLE seen (key INTEGER PRIMARY KEY, times INTEGER);
    CREATE TABLE repeated (key INTEGER, times INTEGER);
    CREATE TRIGGER note AFTER UPDATE ON seen
        BEGIN INSERT INTO repeated VALUES (new.key, new.times); END;
    BEGIN;
"""
_COUNT = """
    INSERT INTO seen SELECT value, 1 FROM json_each(?) WHERE true
    ON CONFLICT (key) DO UPDATE SET times = times + 1
"""


class Occurrences:
    """Counts in a temporary file, so that memory does not grow with the rows."""

    def __init__(self) -> None:
        self._counts = sqlite3.connect("", isolation_level=None, check_same_thread=False)
        self._counts.executescript(_SCHEMA)

    def close(self) -> None:
        self._counts.close()

    def number(self, events: Sequence[Event]) -> int:
        """Returns how many repeat."""
        nameless = [event for event in events if event.event_id is None]
        keys = [hash((each.user_id, each.item_id, each.type, each.timestamp)) for each in nameless]
        self._counts.execute(_COUNT, [msgspec.json.encode(sorted(keys)).decode()])
        repeats = self._counts.execute("DELETE FROM repeated RETURNING key, times").fetchall()
        times = dict(sorted(repeats))
        for key, event in zip(reversed(keys), reversed(nameless), strict=True) if times else ():
            if times.get(key, 1) > 1:
                digest = hashlib.blake2b(event.natural_key.encode(), digest_size=10).hexdigest()
                event.event_id = f"occurrence-{times[key]}-{digest}"
                times[key] -= 1
        return len(repeats)
