"""Real Apache Kafka and PostgreSQL on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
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


def _kafka_jars():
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
        command = ["mvn", "-B", "-q", "dependency:copy-dependencies", "-DoutputDirectory=jars"]
        fetched = subprocess.run(command, cwd=work, capture_output=True, text=True)
        if fetched.returncode:
            raise UnavailableError(f"Maven could not fetch Kafka: {fetched.stdout[:500]}")
        Path(work, "jars").rename(jars)
    return jars


def _java():
    if not shutil.which("java"):
        raise UnavailableError("Java is not installed")
    shown = subprocess.run(["java", "--version"], capture_output=True, text=True)
    if shown.returncode or int(shown.stdout.split()[1].split(".")[0].split("-")[0]) < 17:
        raise UnavailableError("Kafka needs Java 17 or later")
    return ["java", "-Xmx768m", "-XX:+UseSerialGC", "-cp", f"{_kafka_jars()}/*"]


@contextmanager
def kafka_server():
    """Yields the broker's address."""
    java, port, controller = _java(), free_port(), free_port()
    with tempfile.TemporaryDirectory() as folder:
        properties, log = Path(folder, "server.properties"), Path(folder, "kafka.log")
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller}",
            "log.dirs": f"{folder}/data",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "group.initial.rebalance.delay.ms": 0,
        }
        properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        formatting = ["kafka.tools.StorageTool", "format", "-t", "c3RyZWFtcmVjLXRlc3RzLg"]
        subprocess.run([*java, *formatting, "-c", properties], check=True, capture_output=True)
        with log.open("w") as output:
            broker = subprocess.Popen(
                [*java, "kafka.Kafka", properties], stdout=output, stderr=output
            )
        try:
            wait_until(lambda: "Kafka Server started" in log.read_text() or broker.poll(), "Kafka")
            assert broker.poll() is None, log.read_text()[-2000:]
            yield f"127.0.0.1:{port}"
        finally:
            broker.kill()
            broker.wait()


@contextmanager
def postgres_server():
    """Yields the server's URL, without a database name."""
    if not shutil.which("pg_config"):
        raise UnavailableError("PostgreSQL is not installed")
    programs = Path(subprocess.check_output(["pg_config", "--bindir"], text=True).strip())
    if not (programs / "initdb").exists():
        raise UnavailableError("PostgreSQL's server is not installed")
    owner, port = (
        "postgres" if os.geteuid() == 0 else None,
        free_port(),
    )  # it refuses to run as root
    with tempfile.TemporaryDirectory() as folder:
        if owner:
            shutil.chown(folder, owner)

        def run(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=owner, check=True, capture_output=True)

        run("initdb", "-U", "streamrec", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        listening = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
        run("pg_ctl", "start", "-w", "-l", "log", "-o", listening)
        try:
            yield f"postgresql://streamrec@127.0.0.1:{port}"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")
