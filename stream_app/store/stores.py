from stream_app.settings import Settings
from stream_app.store.audit import Audit
from stream_app.store.bundles import BundleStore
from stream_app.store.catalogue import CatalogueStore
from stream_app.store.database import Database
from stream_app.store.deployment import Deployments
from stream_app.store.events import EventStore
from stream_app.store.lease import Lease
from stream_app.store.quality import QualityStore
from stream_app.store.registry import Registry


class Stores:
    """All that the settings say is stored, opened."""

    def __init__(self, settings: Settings) -> None:
        self.database = Database.open(settings)
        self.events = EventStore(self.database)
        self.catalogue = CatalogueStore(self.database)
        self.registry = Registry(self.database)
        self.bundles = BundleStore(settings, self.registry)
        self.deployments = Deployments(self.database, self.registry)
        self.audit = Audit(self.database)
        self.lease = Lease(self.database)
        self.quality = QualityStore(self.database)
