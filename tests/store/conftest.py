"""Runs the store's tests on Citus too, where that is installed."""

import secrets

import pytest

from stream_app.settings import Settings
from tests.support.citus import running_citus


@pytest.fixture(scope="session")
def citus():
    with running_citus() as cluster:
        yield cluster


@pytest.fixture
def citus_url(citus):
    yield citus.new_database(name := f"test_{secrets.token_hex(6)}")
    citus.drop_database(name)


@pytest.fixture(params=["sqlite", "postgresql", pytest.param("citus", marks=pytest.mark.slow)])
def store_settings(request, tmp_path):
    fixture = {"postgresql": "postgres_url", "citus": "citus_url"}.get(request.param)
    return Settings(home=tmp_path, database_url=fixture and request.getfixturevalue(fixture))
