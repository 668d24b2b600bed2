"""Records in Schema Registry's wire format."""

import io
import json
import time
from collections.abc import Callable
from datetime import UTC, date, datetime
from datetime import time as time_of_day
from decimal import Decimal
from functools import lru_cache, partial
from typing import Any
from uuid import UUID

from schemas.errors import InvalidRecordError, StreamrecError
from schemas.fields import check_size
from stream_app.process.failures import RegistryOutageError

_HEADER_BYTES = 5
_NO_SUCH_SCHEMA = 40403
_NO_SUCH_REFERENCE = (40401, 40402, 42202)  # the subject, the version, and an impossible version
_REFUSAL_SECONDS = 600  # a registry that is restored from a backup may then have the schema
_REFUSALS_KEPT = 10_000
_LENIENT = "streamrec-"  # before a logical type's name, for our reader of it


class AvroReader:
    def __init__(self, url: str) -> None:
        try:
            import fastavro
            from confluent_kafka.schema_registry import SchemaRegistryClient
        except ImportError:
            raise StreamrecError("a schema registry needs the extra streamrec[avro]") from None
        try:
            self._client = SchemaRegistryClient({"url": url, "max.retries": 0, "timeout": 10})
        except ValueError:
            raise StreamrecError("bad setting schema_registry_url: expected an HTTP URL") from None
        self._fastavro, self._schema = fastavro, lru_cache(1024)(self._parsed_schema)
        self._refusals: dict[int, tuple[str, float]] = {}  # by id: the cause, and until when
        readers = fastavro.read.LOGICAL_READERS
        for name, convert in list(readers.items()):
            if _LENIENT not in name:
                readers[name.replace("-", f"-{_LENIENT}", 1)] = partial(_logical_value, convert)

    def read(self, payload: bytes) -> dict[str, Any]:
        record, _ = self._value(payload)
        if not isinstance(record, dict):
            raise InvalidRecordError("the Avro value is not a record")
        return record

    def read_key(self, payload: bytes) -> Any:
        key, rest = self._value(payload)
        if rest:
            raise InvalidRecordError("the key is longer than its Avro schema says")
        return key

    def _value(self, payload: bytes) -> tuple[Any, bytes]:
        """Returns the value, and the bytes after it."""
        check_size(payload)
        if len(payload) < _HEADER_BYTES or payload[1] >> 7:
            raise InvalidRecordError("the record has no schema id")
        schema = self._known_schema(int.from_bytes(payload[1:_HEADER_BYTES]))
        try:
            body = io.BytesIO(payload[_HEADER_BYTES:])
            value = self._fastavro.schemaless_reader(
                body, schema, None, handle_unicode_errors="surrogateescape"
            )
            return _as_json(value), body.read()
        except Exception as error:  # damaged bytes fail in many ways
            raise InvalidRecordError(f"the record is not valid Avro: {error!r:.200}") from None

    def _known_schema(self, schema_id: int) -> Any:
        """Remembers a refusal too, or each record with that id would wait for the registry."""
        cause, until = self._refusals.get(schema_id, ("", 0))
        if cause and time.monotonic() < until:
            raise InvalidRecordError(cause)
        try:
            return self._schema(schema_id)
        except InvalidRecordError as error:
            if len(self._refusals) >= _REFUSALS_KEPT:
                self._refusals.clear()
            self._refusals[schema_id] = str(error), time.monotonic() + _REFUSAL_SECONDS
            raise

    def _parsed_schema(self, schema_id: int) -> Any:
        """Only the registry's word that a schema does not exist makes a record invalid."""
        try:
            texts = self._with_references(self._client.get_schema(schema_id))
        except InvalidRecordError:
            raise
        except Exception as error:
            code = getattr(error, "error_code", None)
            if code == _NO_SUCH_SCHEMA:
                raise InvalidRecordError(f"the registry has no schema {schema_id}") from None
            if code in _NO_SUCH_REFERENCE:
                raise InvalidRecordError(
                    f"the registry no longer has a schema that schema {schema_id} refers to"
                ) from None
            raise RegistryOutageError(
                f"the schema registry failed: {error or repr(error)}"
            ) from None
        named: dict[str, Any] = {}
        try:
            schemas = [json.loads(text, object_hook=_with_lenient_type) for text in texts]
            return [self._fastavro.parse_schema(each, named) for each in schemas][-1]
        except Exception:
            raise InvalidRecordError(f"schema {schema_id} is not an Avro schema") from None

    def _with_references(
        self, schema: Any, path: tuple[tuple[str, int], ...] = ()
    ) -> dict[str, None]:
        """The texts of those that it names come first. A soft-deleted one still counts."""
        texts: dict[str, None] = {}
        for each in schema.references or ():
            if (name := (each.subject, each.version)) in path:
                raise InvalidRecordError(f"the schemas of {each.subject!r:.60} refer in a circle")
            named = self._client.get_version(*name, deleted=True).schema
            texts |= self._with_references(named, (*path, name))
        return texts | {schema.schema_str: None}


def _with_lenient_type(schema: dict[str, Any]) -> dict[str, Any]:
    if isinstance(name := schema.get("logicalType"), str):
        schema["logicalType"] = _LENIENT + name
    return schema


def _logical_value(convert: Callable[..., Any], raw: Any, *schemas: Any) -> Any:
    """Leaves a value raw if Python has no such date or id, so it fails only where it is used."""
    try:
        return convert(raw, *schemas)
    except ValueError, ArithmeticError:
        return raw


def _as_json(value: Any) -> Any:
    """Returns JSON's types, and bytes for text that is not UTF-8."""
    match value:
        case str() if not value.isascii():
            raw = value.encode(errors="surrogateescape")
            return value if raw.decode(errors="ignore") == value else raw
        case dict():
            return {
                name.encode(errors="replace").decode(): _as_json(each)
                for name, each in value.items()
            }
        case list():
            return list(map(_as_json, value))
        case datetime():
            return value.replace(tzinfo=value.tzinfo or UTC).isoformat()
        case Decimal():
            return int(value) if value == value.to_integral_value() else float(value)
        case date() | time_of_day() | UUID():
            return str(value)
    return value
