"""Records in Schema Registry's wire format."""

import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any
from uuid import UUID

from schemas.errors import InvalidRecordError, StreamrecError
from schemas.fields import check_size
from stream_app.process.failures import RegistryOutageError

_HEADER_BYTES = 5
_NO_SUCH_SCHEMA = 40403
_NO_SUCH_REFERENCE = (40401, 40402, 42202)  # the subject, the version, and an impossible version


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

    def read(self, payload: bytes) -> dict[str, Any]:
        check_size(payload)
        if len(payload) < _HEADER_BYTES or payload[1] >> 7:
            raise InvalidRecordError("the record has no schema id")
        schema = self._schema(int.from_bytes(payload[1:_HEADER_BYTES]))
        try:
            body = io.BytesIO(payload[_HEADER_BYTES:])
            record = _as_json(self._fastavro.schemaless_reader(body, schema, None))
        except Exception as error:  # damaged bytes fail in many ways
            raise InvalidRecordError(f"the record is not valid Avro: {error!r:.200}") from None
        if not isinstance(record, dict):
            raise InvalidRecordError("the Avro value is not a record")
        return record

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
            return [self._fastavro.parse_schema(json.loads(text), named) for text in texts][-1]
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


def _as_json(value: Any) -> Any:
    match value:
        case dict():
            return {name: _as_json(each) for name, each in value.items()}
        case list():
            return list(map(_as_json, value))
        case datetime():
            return value.replace(tzinfo=value.tzinfo or UTC).isoformat()
        case date() | Decimal() | UUID():
            return str(value)
    return value
