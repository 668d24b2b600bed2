from stream_app.settings import Settings
from stream_app.store.bundles import BundleStore
from stream_app.store.catalogue import CatalogueStore
from stream_app.store.database import Database
from stream_app.store.events import EventStore
from stream_app.store.registry import Registry


class Stores:
    """All that the settings say is stored, opened."""

    def __init__(self, settings: Settings) -> None:
        self.database = Database.open(settings)
        self.events = EventStore(self.database)
        self.catalogue = CatalogueStore(self.database)
        self.registry = Registry(self.database)
        self.bundles = BundleStore(settings, self.registry)
