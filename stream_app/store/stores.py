from typing import NamedTuple

import sqlalchemy as sa

from stream_app.settings import Settings
from stream_app.store.audit import Audit
from stream_app.store.bundles import BundleStore
from stream_app.store.catalogue import CatalogueStore
from stream_app.store.database import Database
from stream_app.store.deployment import Deployments
from stream_app.store.erasure import Erasures
from stream_app.store.events import EventStore
from stream_app.store.lease import Lease
from stream_app.store.name_counts import NameCounts
from stream_app.store.quality import QualityStore
from stream_app.store.registry import Registry
from stream_app.store.tables import (
    consumer_groups,
    counters,
    events,
    ignored_fields,
    skipped_names,
    users,
)
from stream_app.store.tombstones import TombstoneLedger
from stream_app.store.unchecked import UncheckedLists


class Revisions(NamedTuple):
    catalogue: int
    erasures: int


class Stores:
    """All that the settings say is stored, opened."""

    def __init__(self, settings: Settings, create: bool = False) -> None:
        self.database = Database.open(settings, create)
        self.erasures = Erasures(self.database)
        self.tombstones = TombstoneLedger(self.database)
        self.unchecked = UncheckedLists(self.database)
        self.events = EventStore(self.database, self.erasures, self.unchecked, settings.event_types)
        self.skipped = NameCounts(self.database, skipped_names)
        self.ignored = NameCounts(self.database, ignored_fields)
        self.catalogue = CatalogueStore(self.database, self.erasures)
        self.registry = Registry(self.database)
        self.bundles = BundleStore(settings, self.registry)
        self.deployments = Deployments(self.database, self.registry)
        self.audit = Audit(self.database)
        self.lease = Lease(self.database)
        self.quality = QualityStore(self.database)

    def revisions(self) -> Revisions:
        with self.database.reading() as connection:
            query = sa.select(counters.c.catalogue, counters.c.erasures)
            return Revisions(*connection.execute(query).one())

    def probe(self) -> None:
        """Reads no row, but fails or waits whenever reading a history would."""
        with self.database.reading() as connection:
            for table in (users, events):
                connection.execute(sa.select(table.c.user_id).limit(0))

    def consumer_groups(self) -> set[str]:
        """Returns the groups that have consumed events for this database."""
        with self.database.reading() as connection:
            return set(connection.scalars(sa.select(consumer_groups)))

    def add_consumer_group(self, name: str) -> None:
        insert = self.database.dialect.insert(consumer_groups).values(name=name)
        self.database.write(insert.on_conflict_do_nothing())
