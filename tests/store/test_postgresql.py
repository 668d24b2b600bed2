"""What only a database server can do to us."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from schemas.event import Event
from schemas.event_types import EventType
from stream_app.settings import Settings
from stream_app.store.stores import Stores
from tests.support.servers import wait_until
from tests.support.site import Site

_SETTINGS = "synchronous_commit transaction_isolation jit idle_in_transaction_session_timeout"


@pytest.fixture
def site(tmp_path, postgres_url):
    return Site(tmp_path, database_url=postgres_url)


@pytest.fixture
def stores(site):
    opened = Stores(Settings(**site.settings), create=True)
    yield opened
    opened.database.engine.dispose()


def alter(site, stores, change, reconnect=True):
    name = site.settings["database_url"].rpartition("/")[2]
    site.sql(f'BEGIN READ WRITE; ALTER DATABASE "{name}" {change}; COMMIT')
    if reconnect:
        stores.database.engine.dispose()


def shown(connection):
    return [connection.exec_driver_sql(f"SHOW {name}").scalar() for name in _SETTINGS.split()]


@pytest.mark.parametrize(("own", "ours"), [("off", "on"), ("remote_apply", "remote_apply")])
def test_each_transaction_sets_what_it_needs_and_leaves_the_session_alone(site, stores, own, ours):
    alter(site, stores, f"SET synchronous_commit = {own}")
    alter(site, stores, "SET default_transaction_isolation = serializable")
    with stores.database.writing() as connection:
        assert shown(connection) == [ours, "read committed", "off", "15s"]
    stores.events.histories(["u"])
    with stores.database.reading() as connection:
        assert shown(connection) == [own, "serializable", "on", "0"]


def test_sessions_that_began_read_only_are_all_dropped_at_the_first_refusal(site, stores):
    alter(site, stores, "SET default_transaction_read_only = on")
    with stores.database.reading(), stores.database.reading(), stores.database.reading():
        alter(site, stores, "RESET default_transaction_read_only", reconnect=False)
    with pytest.raises(sa.exc.DBAPIError, match="read-only"):
        stores.events.append([Event("u", "i", EventType.CLICK, 1)])
    for time_ms in range(3):
        assert stores.events.append([Event("u", "i", EventType.CLICK, time_ms)]).stored


def test_a_statement_that_waits_for_a_lock_can_be_given_up_on_both_sides(site, stores):
    waiting = "SELECT 1 FROM pg_locks WHERE NOT granted"
    with ThreadPoolExecutor(1) as pool, site.locked("events"):
        reading = pool.submit(stores.events.histories, ["u"])
        wait_until(lambda: site.sql(waiting), "the wait")
        stores.database.interrupt_older_than(3600)
        assert (stores.database.longest_wait() > 0, reading.done()) == (True, False)
        stores.database.interrupt_older_than(0)
        assert isinstance(reading.exception(10), sa.exc.OperationalError)
        assert (stores.database.longest_wait(), site.sql(waiting)) == (0, [])
    assert stores.events.revisions(["u"]) == {"u": 0}


def test_a_statement_on_a_frozen_server_can_be_given_up(postgres, stores):
    with ThreadPoolExecutor(1) as pool, postgres.frozen():
        reading = pool.submit(stores.events.histories, ["u"])
        wait_until(lambda: stores.database.longest_wait() > 0.2, "the wait")
        stores.database.interrupt_older_than(0)
        assert isinstance(reading.exception(10), sa.exc.OperationalError)
