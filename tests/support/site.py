"""streamrec as a user runs it: the installed program, and kcat as the client."""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import psycopg
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource
from prometheus_client.parser import text_string_to_metric_families

from tests.support.servers import free_port, wait_until

PROGRAM = Path(sys.executable).with_name("streamrec")
_LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def new_database(server_url, name):
    with psycopg.connect(f"{server_url}/postgres", autocommit=True) as connection:
        connection.execute(f'CREATE DATABASE "{name}"')
    return f"{server_url}/{name}"


class Site:
    """One installation: a folder, its settings and its workers."""

    def __init__(self, folder, **settings):
        self.folder, self.workers = folder, []
        self.settings = {"home": folder / "home", **settings}

    def environment(self, **settings):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("STREAMREC_")}
        return inherited | {
            f"STREAMREC_{k.upper()}": str(v) for k, v in (self.settings | settings).items()
        }

    def attempt(self, *arguments, **settings):
        command = [PROGRAM, *map(str, arguments)]
        return subprocess.run(
            command,
            env=self.environment(**settings),
            cwd=self.folder,
            capture_output=True,
            text=True,
        )

    def run(self, *arguments, **settings):
        done = self.attempt(*arguments, **settings)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, *arguments, **settings):
        return [
            json.loads(line) for line in self.run(*arguments, "--json", **settings).splitlines()
        ]

    def status(self, **settings):
        """Its exit code must say whether there is a problem."""
        done = self.attempt("status", "--json", **settings)
        assert done.stdout, done.stderr
        status = json.loads(done.stdout)
        assert done.returncode == bool(status["problems"])
        return status

    def error(self, *arguments, **settings):
        """The one line that a failing command prints."""
        done = self.attempt(*arguments, **settings)
        assert done.returncode == 1, done.stderr
        (line,) = done.stderr.splitlines()
        return line

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def start_worker(self, ready=True, command=(PROGRAM, "worker"), **settings):
        self.workers.append(worker := Worker(self, command, settings))
        if ready:
            worker.wait_ready()
        return worker

    def serve(self, *flags, **settings):
        return self.start_worker(command=(PROGRAM, "serve", *flags), **settings)

    def close(self):
        for worker in self.workers:
            worker.kill()

    def sql(self, statement):
        with psycopg.connect(self.settings["database_url"], autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    @contextmanager
    def locked(self, table):
        """Yields the connection that holds the lock."""
        with psycopg.connect(self.settings["database_url"]) as connection:
            connection.execute(f"LOCK TABLE {table}")
            yield connection

    def topic(self, name):
        return f"{self.settings['namespace']}.{name}"

    @cached_property
    def admin(self):
        return AdminClient({"bootstrap.servers": self.settings["brokers"], "log_level": 0})

    def configure(self, topic, name, value):
        entry = ConfigEntry(name, str(value), incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", self.topic(topic), incremental_configs=[entry])
        self.admin.incremental_alter_configs([resource])[resource].result()

    def records(self, topic):
        """Each one's key and value, with None for a tombstone's."""
        lines = self._kcat(topic, "-C", "-e", "-q", "-J", "-X", "fetch.wait.max.ms=10").splitlines()
        return [(each["key"], each["payload"]) for each in map(json.loads, lines)]

    def produce(self, topic, messages, key=None):
        """Messages are dicts, raw bytes, or None for a tombstone. `key` gives each one's key."""
        values = [json.dumps(m).encode() if isinstance(m, dict) else m or b"" for m in messages]
        if key:
            values = [
                f"{key(m)}\t".encode() + value for m, value in zip(messages, values, strict=True)
            ]
        self._kcat(
            topic, "-P", *(["-K", "\t", "-Z"] if key else []), stdin=b"\n".join(values) + b"\n"
        )

    def consume(self, topic):
        lines = self._kcat(topic, "-C", "-e", "-q", "-X", "fetch.wait.max.ms=10")
        return [json.loads(line) for line in lines.splitlines() if line]

    def last_lists(self):
        """What compaction would keep."""
        return {message["user_id"]: message for message in self.consume("recommendations")}

    def wait_for_sequences(self, sequences, seconds=90):
        def arrived():
            lists = self.last_lists()
            return (
                all(user in lists and lists[user]["sequence"] >= n for user, n in sequences.items())
                and lists
            )

        return wait_until(arrived, "every user's list", seconds)

    def _kcat(self, topic, *arguments, stdin=None):
        command = ["kcat", "-b", self.settings["brokers"], "-t", self.topic(topic), *arguments]
        return subprocess.run(
            command, input=stdin, capture_output=True, check=True, timeout=120
        ).stdout


class Worker:
    def __init__(self, site, command, settings):
        self.port = free_port()
        self._log = site.folder / f"worker-{self.port}.log"
        port_setting = settings.pop("port_setting", "http_port")
        environment = site.environment(**settings | {port_setting: self.port})
        with self._log.open("w") as log:
            self.process = subprocess.Popen(command, env=environment, cwd=site.folder, stderr=log)

    @property
    def log(self):
        return self._log.read_text()

    def logged(self, *events):
        lines = map(json.loads, self.log.splitlines())
        return [line for line in lines if not events or line["event"] in events]

    def get(self, path, **headers):
        return self._answer(path, None, headers)

    def post(self, path, body, **headers):
        """Takes bytes, or else anything that JSON can hold."""
        return self._answer(
            path, body if type(body) is bytes else json.dumps(body).encode(), headers
        )

    def _answer(self, path, body, headers):
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}{path}", body, headers)
        try:
            with _LOCAL.open(request, timeout=20) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()
        except OSError:
            return None, ""

    def wait_ready(self):
        wait_until(
            lambda: self.process.poll() is not None or self.get("/readyz")[0] == 200, "readiness"
        )
        assert self.process.poll() is None, self.log

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        samples = (sample for family in families for sample in family.samples)
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    def stop(self):
        self.process.terminate()
        return self.process.wait(30)

    def kill(self):
        self.process.kill()
        self.process.wait()


def assert_same_list(published, fresh, tolerance=2e-3):
    """Scores agree within the stated tolerance, so only items that tie within it may differ."""
    assert published | {"items": None} == fresh | {"items": None}
    ours, theirs = published["items"], fresh["items"]
    assert len(ours) == len(theirs)
    by_id = {item["item_id"]: item for item in theirs}

    def close(a, b, slack=2e-6):
        return abs(a - b) <= tolerance * abs(b) + slack

    for item, other in zip(ours, theirs, strict=True):
        assert close(item["score"], other["score"]), (item, other)
        same = by_id.get(item["item_id"])
        if same is None:
            assert close(item["score"], theirs[-1]["score"]), item
            continue
        assert item.keys() == same.keys()
        for name in item.keys() - {"item_id"}:
            assert close(item[name], same[name], 1 if name == "watch_ms" else 2e-6), (item, same)
