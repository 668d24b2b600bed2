from typing import NamedTuple

import sqlalchemy as sa

from stream_app.settings import Settings
from stream_app.store.audit import Audit
from stream_app.store.bundles import BundleStore
from stream_app.store.catalogue import CatalogueStore
from stream_app.store.database import Database
from stream_app.store.deployment import Deployments
from stream_app.store.erasure import Erasures
from stream_app.store.event_tables import EventTables
from stream_app.store.events import EventStore
from stream_app.store.identities import Identities
from stream_app.store.lease import Lease
from stream_app.store.name_counts import NameCounts
from stream_app.store.quality import QualityStore
from stream_app.store.registry import Registry
from stream_app.store.surface_quality import SurfaceQualityStore
from stream_app.store.tables import (
    BY_USER,
    consumer_groups,
    counters,
    ignored_fields,
    skipped_names,
)
from stream_app.store.tombstones import TombstoneLedger
from stream_app.store.unchecked import UncheckedLists
from stream_app.store.user_rows import UserRows
from stream_app.store.writer import EventWriter


class Revisions(NamedTuple):
    catalogue: int
    erasures: int


class Stores:
    """All that the settings say is stored, opened."""

    def __init__(self, settings: Settings, create: bool = False) -> None:
        self.database = Database.open(settings, create)
        self.user_rows, self.event_tables = UserRows(self.database), EventTables(self.database)
        writers = (self.database, self.user_rows, self.event_tables)
        self.identities = Identities(*writers)
        self.erasures = Erasures(*writers, self.identities)
        self.tombstones = TombstoneLedger(self.database)
        self.unchecked = UncheckedLists(self.database)
        writer = EventWriter(*writers, self.identities, self.erasures, self.unchecked)
        self.events = EventStore(self.database, writer, settings.event_types)
        self.skipped = NameCounts(self.database, skipped_names)
        self.ignored = NameCounts(self.database, ignored_fields)
        self.catalogue = CatalogueStore(self.database, self.erasures)
        self.registry = Registry(self.database)
        self.bundles = BundleStore(settings, self.registry)
        self.deployments = Deployments(self.database, self.registry)
        self.audit = Audit(self.database)
        self.lease = Lease(self.database)
        self.quality = QualityStore(self.database)
        self.surface_quality = SurfaceQualityStore(self.database)

    def revisions(self) -> Revisions:
        with self.database.reading() as connection:
            query = sa.select(counters.c.catalogue, counters.c.erasures)
            return Revisions(*connection.execute(query).one())

    def probe(self) -> None:
        """Reads no row, but fails or waits whenever reading a history would."""
        with self.database.reading() as connection:
            for table in BY_USER:
                connection.execute(sa.select(table.c.user_id).limit(0))

    def claim(self, last_ms: sa.Column[int], every_ms: int) -> bool:
        """Returns true to one caller in each period of the chore whose counter this is."""
        now_ms = self.database.dialect.now_ms
        due = counters.update().where(last_ms < now_ms - every_ms)
        return bool(self.database.write(due.values({last_ms: now_ms})))

    def release(self, last_ms: sa.Column[int]) -> None:
        """Makes an unfinished chore due at once."""
        self.database.write(counters.update().values({last_ms: 0}))

    def consumer_groups(self) -> set[str]:
        """Returns the groups that have consumed events for this database."""
        with self.database.reading() as connection:
            return set(connection.scalars(sa.select(consumer_groups)))

    def add_consumer_group(self, name: str) -> None:
        insert = self.database.dialect.insert(consumer_groups).values(name=name)
        self.database.write(insert.on_conflict_do_nothing())
