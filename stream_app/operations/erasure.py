"""Erases users from the database, from every process's memory and from the compacted topics."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import batched

from stream_app.operations.tombstones import Published, publish_tombstones
from stream_app.operations.waiting import wait_for_workers
from stream_app.process.failures import explain, is_outage
from stream_app.settings import Settings
from stream_app.store.stores import Stores

_USERS_PER_TRANSACTION = 200


@dataclass
class Forgotten:
    events: int = 0
    ids: set[str] = field(default_factory=set)  # with those that were joined with the given ones
    tombstones: Published = field(default_factory=lambda: Published([], []))
    kafka_failure: str | None = None  # then a worker publishes the tombstones
    workers_behind: list[str] = field(default_factory=list)


def forget(settings: Settings, stores: Stores, user_ids: Sequence[str]) -> Forgotten:
    result, uses_kafka, number = Forgotten(), bool(stores.tombstones.topics()), 0
    for chunk in batched(user_ids, _USERS_PER_TRANSACTION):
        number, deleted, ids = stores.erasures.forget(chunk, tombstones_due=uses_kafka)
        result.events += deleted
        result.ids.update(ids)
    stores.database.scrub()
    result.workers_behind = wait_for_workers(stores, lambda report: report.erasures >= number)
    if uses_kafka:
        try:
            due = stores.tombstones.due(result.ids)
            result.tombstones = asyncio.run(publish_tombstones(settings, stores, due))
        except Exception as error:
            if not is_outage(error):
                raise
            result.kafka_failure = explain(error)
    return result
