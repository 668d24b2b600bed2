import os
import secrets
import shutil
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import pytest
from hypothesis import settings

import stream_app  # noqa: F401  It sets the environment that our libraries read on import.
from engine.runtime.bundle import Bundle
from engine.runtime.export import write_bundle
from engine.simulator import Population, simulate
from engine.training.pipeline import train
from stream_app.ingest.importer import store_events
from stream_app.settings import Settings
from stream_app.store.registry import Origin
from stream_app.store.stores import Stores
from tests.support import servers
from tests.support.models import NOW_MS, small_config
from tests.support.site import Site, new_database

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def _running(server):
    with ExitStack() as stack:
        try:
            address = stack.enter_context(server())
        except servers.UnavailableError as reason:
            missing(str(reason))
        yield address


@pytest.fixture(scope="session")
def kafka():
    if not shutil.which("kcat"):
        missing("kcat is not installed")
    yield from _running(servers.kafka_server)


@pytest.fixture(scope="session")
def postgres():
    yield from _running(servers.postgres_server)


@pytest.fixture(scope="session")
def data_folder():
    folder = Path(os.environ.get("STREAMREC_DATA_DIR", "../shared/data")).resolve()
    if not folder.is_dir():
        missing(f"there are no public data sets in {folder}: set STREAMREC_DATA_DIR")
    return folder


@pytest.fixture
def postgres_url(postgres):
    return new_database(postgres, f"test_{secrets.token_hex(6)}")


@pytest.fixture(params=["sqlite", "postgresql"])
def store_settings(request, tmp_path):
    url = request.getfixturevalue("postgres_url") if request.param == "postgresql" else None
    return Settings(home=tmp_path, database_url=url)


@pytest.fixture
def stores(store_settings):
    opened = Stores(store_settings)
    yield opened
    opened.database.engine.dispose()


@pytest.fixture
def site(tmp_path):
    """On SQLite, without Kafka."""
    yield (alone := Site(tmp_path))
    alone.close()


@pytest.fixture
def cluster(tmp_path, kafka, postgres_url):
    namespace = f"test-{secrets.token_hex(6)}"
    live = Site(
        tmp_path,
        brokers=kafka,
        database_url=postgres_url,
        namespace=namespace,
        partitions=4,
        diversity=0,  # a near tie would otherwise change more of a list than two places
    )
    yield live
    live.close()


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A small model of simulated listeners, with the events before and after its training."""
    whole = simulate(Population(users=400, items=300, steps=30))
    cut = int(0.85 * len(whole.events))
    past = type(whole)(whole.events[:cut], whole.items, whole.users)
    model, folder = train(past, small_config(), NOW_MS), tmp_path_factory.mktemp("bundle")
    manifest = write_bundle(model, folder)
    events = list(whole.iter_events())

    @cache
    def other():
        """Of another size, and with other items in another order."""
        fewer = past.events.filter(pl.col("item_id").str.ends_with("7").not_())
        config = small_config(
            model__width=16, model__layers=1, model__window=12, ranker__max_epochs=1
        )
        own = tmp_path_factory.mktemp("other")
        write_bundle(train(type(whole)(fewer), config, NOW_MS), own)
        return SimpleNamespace(folder=own, bundle=Bundle.load(own))

    def install(site, versions=1):
        """Gives a site the past events, the catalogue and copies of the model."""
        stores = Stores(Settings(**site.settings))
        stores.catalogue.upsert_items(whole.items)
        stores.catalogue.upsert_users(whole.users)
        store_events(stores.events, events[:cut])
        for _ in range(versions):
            stores.bundles.add(folder, manifest, Origin("test", stores.events.last_arrival()))
        stores.deployments.want("test", "promote", lambda state: state.active.promoted(1))
        stores.deployments.settle()
        stores.database.engine.dispose()
        return stores

    return SimpleNamespace(
        whole=whole,
        log=past,
        past=events[:cut],
        future=events[cut:],
        model=model,
        folder=folder,
        bundle=Bundle.load(folder),
        other=other,
        install=install,
    )
