"""The faults that last for a while. Each is a context manager, so that two can overlap."""

import time
from contextlib import contextmanager

import psycopg

from tests.support.servers import frozen, wait_until

OF_KAFKA = ("broker_down", "broker_frozen", "broker_moved", "publishes_refused", "topic_narrowed")
OF_THE_DATABASE = (
    "database_down",
    "database_frozen",
    "database_read_only",
    "table_locked",
    "batch_cut_off",
)
_END_OTHER_SESSIONS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND pid != pg_backend_pid()
"""


class Outages:
    def __init__(self, site, kafka, postgres, workers):
        self._site, self._kafka, self._postgres, self._workers = site, kafka, postgres, workers

    def broker_down(self):
        return _stopped(self._kafka)

    def broker_frozen(self):
        return self._kafka.frozen()

    @contextmanager
    def broker_moved(self):
        """To the other of its two addresses in the bootstrap list."""
        addresses = self._site.settings["brokers"].split(",")
        with _stopped(self._kafka):
            self._kafka.move(next(each for each in addresses if each != self._kafka.address))
            vars(self._site).pop("admin", None)  # the suite's own client would look at the old one
            yield

    def publishes_refused(self):
        return self._size_limit(10)

    def topic_narrowed(self):
        """Each list still fits, but no more than one or two fit a batch."""
        return self._size_limit(5000)

    def database_down(self):
        return _stopped(self._postgres)

    def node_down(self):
        """One of a Citus cluster."""
        return _stopped(self._postgres.servers[1])

    def database_frozen(self):
        return self._postgres.frozen()

    @contextmanager
    def database_read_only(self):
        """Sessions that begin meanwhile stay read-only afterwards."""
        url = self._site.settings["database_url"]
        with psycopg.connect(url, autocommit=True) as connection:
            database = f'ALTER DATABASE "{connection.info.dbname}"'
            connection.execute(f"{database} SET default_transaction_read_only = on")
            connection.execute(_END_OTHER_SESSIONS)
            try:
                yield
            finally:
                connection.execute(f"{database} RESET default_transaction_read_only")

    def table_locked(self):
        return self._site.locked("events")

    @contextmanager
    def batch_cut_off(self):
        """Holds each worker in the middle of a batch, and in the end cuts its connection."""
        with self._site.locked("events") as connection:
            time.sleep(0.5)
            yield
            connection.execute(_END_OTHER_SESSIONS)

    def worker_paused(self):
        self._workers.append(worker := self._workers.pop(0))
        return frozen([worker.process.pid])

    @contextmanager
    def _size_limit(self, size):
        def configured(value):
            try:
                self._site.configure("recommendations", "max.message.bytes", value)
            except Exception:  # the client may still be looking for a broker that restarted
                return False
            return True

        wait_until(lambda: configured(size), "the lower limit")
        try:
            yield
        finally:
            wait_until(lambda: configured(2**20), "the usual limit")


@contextmanager
def _stopped(server):
    server.stop()
    try:
        yield
    finally:
        server.start()
