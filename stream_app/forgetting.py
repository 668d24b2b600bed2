"""Erases users from the database, from every process's memory and from the compacted topics."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from stream_app.failures import explain, is_outage
from stream_app.ingest.chunks import chunks
from stream_app.kafka.tombstones import publish_tombstones
from stream_app.settings import Settings
from stream_app.store.stores import Stores
from stream_app.waiting import wait_for_workers

_USERS_PER_TRANSACTION = 200
_KAFKA_SECONDS = 60


@dataclass
class Forgotten:
    events: int = 0
    topics: list[str] = field(default_factory=list)
    kafka_failure: str | None = None  # then a worker publishes the tombstones
    workers_behind: list[str] = field(default_factory=list)


def forget(settings: Settings, stores: Stores, user_ids: Sequence[str]) -> Forgotten:
    result, uses_kafka, number = Forgotten(), bool(stores.kafka_uses()), 0
    for chunk in chunks(user_ids, _USERS_PER_TRANSACTION):
        number, deleted = stores.erasures.forget(chunk, tombstones_due=uses_kafka)
        result.events += deleted
    stores.database.scrub()
    result.workers_behind = wait_for_workers(stores, lambda report: report.erasures >= number)
    if uses_kafka:
        try:
            publishing = asyncio.wait_for(publish_tombstones(settings, user_ids), _KAFKA_SECONDS)
            result.topics = asyncio.run(publishing)
        except Exception as error:
            if not is_outage(error):
                raise
            result.kafka_failure = explain(error)
        if result.topics:  # none, if the settings name other topics than the workers'
            stores.erasures.published(user_ids)
    return result
