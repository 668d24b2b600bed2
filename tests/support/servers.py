"""Real Apache Kafka and PostgreSQL on loopback."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

KAFKA_VERSION = "4.3.2"
_ARTIFACTS = [
    ("org.apache.kafka", "kafka_2.13", KAFKA_VERSION),
    ("org.apache.kafka", "kafka-tools", KAFKA_VERSION),
    ("org.slf4j", "slf4j-simple", "1.7.36"),
]


class UnavailableError(Exception):
    """This machine lacks what a server needs."""


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)
    return result


def kafka_jars():
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    jars = cache / "streamrec-tests" / f"kafka-{KAFKA_VERSION}"
    if jars.exists():
        return jars
    if not shutil.which("mvn"):
        raise UnavailableError("Maven, which fetches Kafka, is not installed")
    jars.parent.mkdir(parents=True, exist_ok=True)
    dependencies = "".join(
        f"<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId>"
        f"<version>{version}</version></dependency>"
        for group, name, version in _ARTIFACTS
    )
    with tempfile.TemporaryDirectory(dir=jars.parent) as work:
        Path(work, "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>streamrec</groupId>"
            "<artifactId>broker</artifactId><version>1</version>"
            f"<dependencies>{dependencies}</dependencies></project>"
        )
        command = [
            "mvn",
            "-B",
            "-q",
            "dependency:copy-dependencies",
            "-DoutputDirectory=jars",
            f"-Dmaven.repo.local={work}/repository",
        ]
        fetched = subprocess.run(command, cwd=work, capture_output=True, text=True)
        if fetched.returncode:
            raise UnavailableError(f"Maven could not fetch Kafka: {fetched.stdout[:500]}")
        with suppress(OSError):  # another test process was quicker
            Path(work, "jars").rename(jars)
    return jars


def _java():
    if not shutil.which("java"):
        raise UnavailableError("Java is not installed")
    shown = subprocess.run(["java", "--version"], capture_output=True, text=True)
    if shown.returncode or int(shown.stdout.split()[1].split(".")[0].split("-")[0]) < 25:
        raise UnavailableError("the tests need Java 25 or later")
    return ["java", "-Xmx768m", "-XX:+UseSerialGC", "-cp", f"{kafka_jars()}/*"]


class Kafka:
    """`listeners` are further ones by their protocols, which `settings` must then secure."""

    def __init__(self, folder, listeners=(), settings=None, formatting=()):
        self.java, self.folder, self._process = _java(), folder, None
        self.addresses = {
            name: f"127.0.0.1:{free_port()}" for name in ("PLAINTEXT", "CONTROLLER", *listeners)
        }
        self.address, self._properties = self.addresses["PLAINTEXT"], folder / "server.properties"
        protocols = {name: name for name in self.addresses} | {"CONTROLLER": "PLAINTEXT"}
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{self.addresses['CONTROLLER']}",
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join(map("://".join, self.addresses.items())),
            "listener.security.protocol.map": ",".join(map(":".join, protocols.items())),
            "log.dirs": folder / "data",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 500,
            **(settings or {}),
        }
        self._properties.write_text(
            "".join(f"{name}={value}\n" for name, value in settings.items())
        )
        self.tool(
            "kafka.tools.StorageTool",
            "format",
            "-t",
            "c3RyZWFtcmVjLXRlc3RzLg",
            "-c",
            self._properties,
            *formatting,
        )

    def tool(self, *arguments):
        subprocess.run(
            [*self.java, "-XX:TieredStopAtLevel=1", *arguments], check=True, capture_output=True
        )

    def start(self):
        log = self.folder / "kafka.log"
        with log.open("w") as output:
            command = [*self.java, "kafka.Kafka", self._properties]
            self._process = subprocess.Popen(command, stdout=output, stderr=output)
        wait_until(
            lambda: "Kafka Server started" in log.read_text() or self._process.poll(), "Kafka", 120
        )
        assert self._process.poll() is None, log.read_text()[-2000:]

    def stop(self):
        self._process.kill()
        self._process.wait()

    def move(self, address):
        """Makes a stopped broker listen at another address."""
        self._properties.write_text(self._properties.read_text().replace(self.address, address))
        self.address = address

    def frozen(self):
        return frozen([self._process.pid])


class Postgres:
    """`address` is a URL without a database name."""

    def __init__(self, folder, settings=None):
        if not shutil.which("pg_config"):
            raise UnavailableError("PostgreSQL is not installed")
        self._programs = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
        if not (self._programs / "initdb").exists():
            raise UnavailableError("PostgreSQL's server is not installed")
        self._owner = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        self._folder, self.port, self._settings = folder, free_port(), settings or {}
        self.address = f"postgresql://streamrec@127.0.0.1:{self.port}"
        if self._owner:
            shutil.chown(folder, self._owner)
        self._run(
            "initdb", "-U", "streamrec", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"
        )

    def start(self):
        listening = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        others = "".join(f" -c {name}={value}" for name, value in self._settings.items())
        self._run("pg_ctl", "start", "-w", "-l", "log", "-o", listening + others)

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def has_extension(self, name):
        shared = subprocess.check_output(["pg_config", "--sharedir"], text=True).strip()
        return Path(shared, "extension", f"{name}.control").exists()

    def is_running(self):
        return (self._folder / "data/postmaster.pid").exists()

    def cpu_seconds(self):
        """Of all its processes, with those that have ended."""
        ticks = 0
        for pid in (parent := self._pid(), *_children(parent)):
            with suppress(OSError):
                fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
                ticks += sum(map(int, fields[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK")

    @contextmanager
    def frozen(self):
        with frozen([parent := self._pid()]), frozen(_children(parent)):
            yield

    def _pid(self):
        return int((self._folder / "data/postmaster.pid").read_text().split()[0])

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._owner, check=True, capture_output=True)


def _children(pid):
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


@contextmanager
def frozen(pids):
    def send(number):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)


@contextmanager
def silent_address():
    """Yields an address that takes connections and never answers."""
    with socket.create_server(("127.0.0.1", 0), backlog=1000) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def running(kind, **options):
    with tempfile.TemporaryDirectory() as folder:
        server = kind(Path(folder), **options)
        try:
            server.start()
            yield server
        finally:
            server.stop()


@contextmanager
def http_server(answer):
    """Yields its URL. `answer` takes the path, headers and body, and gives a status and JSON."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, value = answer(self.path, self.headers, body)
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(value).encode())

        def do_POST(self):
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
