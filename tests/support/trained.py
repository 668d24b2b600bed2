"""A small model of simulated listeners, with the events before and after its training."""

import pickle
from functools import cached_property

import polars as pl
from filelock import FileLock

from engine.log import Log
from engine.runtime.bundle import Bundle
from engine.runtime.export import write_bundle
from engine.simulator import Population, simulate
from engine.training.pipeline import train
from stream_app.ingest.importer import store_events
from stream_app.settings import Settings
from stream_app.store.registry import Origin
from stream_app.store.stores import Stores
from tests.support.models import NOW_MS, small_config


def _train_once(log, config, folder):
    with FileLock(folder.with_suffix(".lock")):
        if not (pickled := folder.with_suffix(".pickle")).exists():
            model = train(log, config, NOW_MS)
            write_bundle(model, folder)
            pickled.write_bytes(pickle.dumps(model))
    return Bundle.load(folder)


class Trained:
    """Processes that are given the same folder train each model only once between them."""

    def __init__(self, folder):
        self.whole = simulate(Population(users=400, items=300, steps=30))
        cut, events = int(0.85 * len(self.whole.events)), list(self.whole.iter_events())
        self.past, self.future = events[:cut], events[cut:]
        self.log = Log(self.whole.events[:cut], self.whole.items, self.whole.users)
        self.folder, self._other_folder = folder / "bundle", folder / "other"
        self.bundle = _train_once(self.log, small_config(), self.folder)

    @cached_property
    def model(self):
        return pickle.loads(self.folder.with_suffix(".pickle").read_bytes())

    @cached_property
    def other(self):
        """A bundle of another size, and with other items in another order."""
        fewer = self.log.events.filter(pl.col("item_id").str.ends_with("7").not_())
        config = small_config(
            model__width=16, model__layers=1, model__window=12, ranker__max_epochs=1
        )
        return _train_once(Log(fewer), config, self._other_folder)

    def other_version(self):
        """The arguments that register it."""
        return self._other_folder, self.other.manifest, Origin("test")

    def install(self, site, versions=1, with_events=True):
        """Gives a site the past events, the catalogue and copies of the model."""
        stores = Stores(Settings(**site.settings), create=True)
        stores.catalogue.upsert_items(self.whole.items)
        stores.catalogue.upsert_users(self.whole.users)
        store_events(stores.events, self.past if with_events else [])
        for _ in range(versions):
            stores.bundles.add(
                self.folder, self.bundle.manifest, Origin("test", stores.events.last_arrival())
            )
        stores.deployments.want("test", "promote", lambda state: state.active.promoted(1))
        stores.deployments.settle()
        stores.database.engine.dispose()
        return stores
