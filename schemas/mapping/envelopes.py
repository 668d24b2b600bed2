"""Takes a row out of the envelopes that Kafka Connect and Debezium put around it."""

from schemas.fields import unpacked
from schemas.mapping.paths import Fields, Scopes, SkippedError

DELETED = "__deleted"  # what Debezium adds to a row when it takes the envelope off itself
ENVELOPE_NAMES = frozenset({"payload", "op", "before", "after", DELETED})
OPERATION_NAMES = frozenset({"op", "__op", DELETED})
_OPERATIONS = ("c", "r", "u", "d", "t", "m")


class DeletionError(SkippedError):
    """A deletion that does not say what was deleted, though its Kafka record's key may."""


def open_envelopes(record: Fields) -> tuple[Scopes, bool]:
    """Returns the row and the envelopes around it, and whether the row was deleted."""
    if ENVELOPE_NAMES.isdisjoint(record):
        return [record], False
    if record.keys() <= {"schema", "payload"}:
        payload = unpacked(record["payload"])
        if payload is None:
            raise DeletionError("a tombstone")
        if isinstance(payload, dict):
            scopes, is_deleted = _open_change(payload)
            return [*scopes, record | {"payload": scopes[-1]}], is_deleted
    return _open_change(record)


def _open_change(change: Fields) -> tuple[Scopes, bool]:
    if change.get("op") not in _OPERATIONS or change.keys().isdisjoint(("before", "after")):
        return [change], change.get(DELETED) in (True, "true")
    is_deleted = change["op"] == "d"
    row = unpacked(change.get("before" if is_deleted else "after"))
    if not isinstance(row, dict):
        raise DeletionError("a deletion") if is_deleted else SkippedError("a change without a row")
    # A path through `after` finds the deleted row too.
    return [row, change | {"after": row}], is_deleted
