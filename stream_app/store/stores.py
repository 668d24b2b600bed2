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
from stream_app.store.quality import QualityStore
from stream_app.store.registry import Registry
from stream_app.store.tables import counters, kafka_uses


class Revisions(NamedTuple):
    catalogue: int
    erasures: int


class Stores:
    """All that the settings say is stored, opened."""

    def __init__(self, settings: Settings) -> None:
        self.database = Database.open(settings)
        self.erasures = Erasures(self.database)
        self.events = EventStore(self.database, self.erasures)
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

    def kafka_uses(self) -> set[str]:
        """The groups that have consumed for this database, and the topics that got its lists."""
        with self.database.reading() as connection:
            return set(connection.scalars(sa.select(kafka_uses)))

    def note_kafka_use(self, name: str) -> None:
        insert = self.database.dialect.insert(kafka_uses).values(name=name)
        self.database.write(insert.on_conflict_do_nothing())
