"""The tables by user can lie on several nodes. `conftest.py` runs the other tests there too."""

import re

import pytest
import sqlalchemy as sa

from engine.training.progress import silent
from schemas.catalogue import User
from stream_app.doctor.checks import findings
from stream_app.operations.export import export
from stream_app.settings import Settings
from stream_app.store import packing, tables
from stream_app.store.log_reader import read_log
from stream_app.store.stores import Stores
from tests.store.plain_store import click, identify, items_of
from tests.store.test_blocks import WORKER, expire_until
from tests.support.site import new_database

BY_USER = {table.name for table in tables.BY_USER}


@pytest.fixture
def stores(tmp_path, postgres_url):
    yield (opened := Stores(Settings(home=tmp_path, database_url=postgres_url), create=True))
    opened.database.engine.dispose()


def statements_of(stores, work):
    seen = []

    def note(_connection, _cursor, statement, _parameters, _context, is_many):
        assert not is_many, statement
        seen.append(statement)

    sa.event.listen(stores.database.engine, "before_cursor_execute", note)
    work()
    sa.event.remove(stores.database.engine, "before_cursor_execute", note)
    return seen


def traffic(stores, users):
    ids = [f"{users}-{n}" for n in range(users)]
    old = [click(each, f"i{n}", 10**6 * n, event_id=f"e{n}") for each in ids for n in range(40)]
    stores.events.append(old)
    stores.events.append([*old, *(identify(f"known {each}", each) for each in ids)], WORKER)
    stores.events.histories(ids)
    stores.events.revisions(ids)
    stores.erasures.forget(ids[1:], tombstones_due=True)


def test_the_schema_follows_the_rules_for_distributed_tables(stores):
    inspector = sa.inspect(stores.database.engine)
    for name in inspector.get_table_names():
        referred = {each["referred_table"] for each in inspector.get_foreign_keys(name)}
        assert not referred if name in BY_USER else not referred & BY_USER
    for name in BY_USER:
        keys = [inspector.get_pk_constraint(name)["constrained_columns"]]
        keys += [each["column_names"] for each in inspector.get_indexes(name) if each["unique"]]
        assert all("user_id" in key for key in keys)
        for column in inspector.get_columns(name):
            assert "nextval" not in (column["default"] or "") and "identity" not in column


def test_no_statement_joins_those_tables_with_others_or_locks_them_by_a_select(stores, tmp_path):
    def work():
        traffic(stores, 3)
        stores.catalogue.upsert_users([User("u", {"a": "b"})])
        packing.pack_old_events(stores, age_us=0)
        expire_until(stores, "click", 10_500_000)
        read_log(stores, silent, stores.events.last_arrival())
        export(stores, tmp_path / "export", silent)

    checked = 0
    for statement in statements_of(stores, work):
        named = set(re.findall(r"(?:FROM|INTO|UPDATE|JOIN) (\w+)", statement))
        if named & BY_USER:
            checked += 1
            assert named & tables.metadata.tables.keys() <= BY_USER, statement
            assert "FOR UPDATE" not in statement
            assert not re.search(r"ON CONFLICT.*(clock_timestamp|%\()", statement, re.DOTALL)
    assert checked > 40


def test_a_batch_takes_no_more_statements_for_more_users(stores):
    few, many = (len(statements_of(stores, lambda n=n: traffic(stores, n))) for n in (2, 30))
    assert many == few


@pytest.mark.slow
def test_migrate_distributes_a_filled_store_and_doctor_checks_it(tmp_path, citus):
    url, *_ = (new_database(server.address, "filled") for server in citus.servers)
    stores = Stores(settings := Settings(home=tmp_path, database_url=url), create=True)
    stores.events.append([click(f"u{n % 9}", f"i{n}", n) for n in range(400)] + [click("v", "a")])

    def verdict():
        (own,) = (
            e for e in findings(settings, kafka=False, backends=False) if e.subject == "Citus"
        )
        return own

    citus.form_cluster("filled")
    assert (verdict().state, "streamrec migrate" in verdict().detail) == ("problem", True)
    for _ in range(2):
        stores.database.migrate()
    assert (verdict().state, len(items_of(stores, "u0")), items_of(stores, "v")) == (
        "ok",
        45,
        ["a"],
    )
    with stores.database.reading() as connection:
        sizes = (f"SELECT pg_relation_size('{name}')" for name in BY_USER)
        assert {connection.exec_driver_sql(each).scalar() for each in sizes} == {0}

    citus.add_node("filled")
    assert verdict().state == "note"
    citus.rebalance("filled")
    assert (verdict().state, len(items_of(stores, "u0"))) == ("ok", 45)
