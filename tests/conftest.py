import os
import secrets
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import Phase, settings

import stream_app  # noqa: F401  It sets the environment that our libraries read on import.
from stream_app.settings import Settings
from stream_app.store.stores import Stores
from tests.support import servers
from tests.support.models import bundle_of, small_config
from tests.support.news import News
from tests.support.site import Site, new_database
from tests.support.trained import Trained

# The tests' brokers live too briefly to repay the time of Java's optimising compiler.
os.environ.setdefault("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1")

# Shrinking one failure can take five minutes, which CI does not have.
_PHASES = [Phase.explicit, Phase.generate] if os.environ.get("CI") else list(Phase)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, phases=_PHASES)
settings.load_profile("seeded")


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def started(kind, **options):
    with ExitStack() as stack:
        try:
            server = stack.enter_context(servers.running(kind, **options))
        except servers.UnavailableError as reason:
            missing(str(reason))
        yield server


@pytest.fixture(scope="session")
def kafka():
    if not shutil.which("kcat"):
        missing("kcat is not installed")
    yield from started(servers.Kafka)


@pytest.fixture(scope="session")
def postgres():
    yield from started(servers.Postgres)


@pytest.fixture(scope="session")
def data_folder():
    folder = Path(os.environ.get("STREAMREC_DATA_DIR", "../shared/data")).resolve()
    if not folder.is_dir():
        missing(f"there are no public data sets in {folder}: set STREAMREC_DATA_DIR")
    return folder


@pytest.fixture
def postgres_url(postgres):
    return new_database(postgres.address, f"test_{secrets.token_hex(6)}")


@pytest.fixture(params=["sqlite", "postgresql"])
def store_settings(request, tmp_path):
    url = request.getfixturevalue("postgres_url") if request.param == "postgresql" else None
    return Settings(home=tmp_path, database_url=url)


@pytest.fixture
def stores(store_settings):
    opened = Stores(store_settings, create=True)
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
        brokers=kafka.address,
        database_url=postgres_url,
        namespace=namespace,
        partitions=4,
        diversity=0,  # a near tie would otherwise change more of a list than two places
    )
    yield live
    live.close()


@pytest.fixture(scope="session")
def trained(tmp_path_factory, worker_id):
    own_folder = tmp_path_factory.getbasetemp()
    run_folder = own_folder if worker_id == "master" else own_folder.parent
    return Trained(run_folder / "trained")


@pytest.fixture(scope="session")
def news(tmp_path_factory):
    """A news site with a model that reads live counts."""
    site, config = News(), small_config(training__max_epochs=1, retrieval__live_counts=True)
    site.folder = tmp_path_factory.mktemp("news")
    site.bundle = bundle_of(site.log(), config, site.folder)
    return site
