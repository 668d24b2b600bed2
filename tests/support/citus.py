"""A Citus cluster on loopback."""

from contextlib import ExitStack, contextmanager

import psycopg
import pytest

from tests.support.servers import Postgres, UnavailableError, running
from tests.support.site import new_database

_SETTINGS = {
    "shared_preload_libraries": "citus",
    "wal_level": "logical",  # for moving shards while they are written
    "citus.local_hostname": "127.0.0.1",
    "citus.node_conninfo": "sslmode=disable",
    "citus.shard_count": 6,
    "citus.max_shared_pool_size": -1,
    "citus.distributed_deadlock_detection_factor": 1.1,
    "citus.recover_2pc_interval": "2s",
    "deadlock_timeout": "100ms",
    "max_worker_processes": 100,
    "max_connections": 200,
}


class Citus:
    """A coordinator, two nodes and one to add later. It stands in for a `Postgres`."""

    def __init__(self, folder):
        folder.chmod(0o755)
        self.servers = []
        for number in range(4):
            (own := folder / str(number)).mkdir()
            self.servers.append(server := Postgres(own, _SETTINGS))
            if not server.has_extension("citus"):
                raise UnavailableError("Citus is not installed")
        self.coordinator, self.address = self.servers[0], self.servers[0].address

    def start(self):
        for server in self.servers:
            server.start()

    def stop(self):
        for server in self.servers:
            if server.is_running():
                server.stop()

    def new_database(self, name):
        for server in self.servers:
            new_database(server.address, name)
        return self.form_cluster(name)

    def form_cluster(self, name):
        """Takes a database that every server has, and returns its URL."""
        for server in self.servers:
            self._sql(server, name, "CREATE EXTENSION citus")
        port = self.coordinator.port
        self._sql(self.coordinator, name, f"SELECT citus_set_coordinator_host('127.0.0.1', {port})")
        for number in (1, 2):
            self.add_node(name, number)
        return f"{self.address}/{name}"

    def add_node(self, name, number=3):
        port = self.servers[number].port
        self._sql(self.coordinator, name, f"SELECT citus_add_node('127.0.0.1', {port})")

    def rebalance(self, name):
        moving = "SELECT rebalance_table_shards('users', shard_transfer_mode => 'auto')"
        self._sql(self.coordinator, name, moving)

    def drop_database(self, name):
        for server in self.servers:
            self._sql(server, "postgres", f'DROP DATABASE "{name}" WITH (FORCE)')

    def _sql(self, server, name, statement):
        with psycopg.connect(f"{server.address}/{name}", autocommit=True) as connection:
            connection.execute(statement)


@contextmanager
def running_citus():
    """Skips the test without Citus, even in CI, since no package has it."""
    with ExitStack() as stack:
        try:
            cluster = stack.enter_context(running(Citus))
        except UnavailableError as reason:
            pytest.skip(str(reason))
        yield cluster
