"""The chart, as far as it can be checked without a container engine."""

import json
import re
import subprocess

import pytest

from stream_app.settings import load_settings
from tests.conftest import started
from tests.deploy.apiserver import ApiServer
from tests.deploy.tools import CHART, DEPLOY, helm, program, rendered
from tests.support.checks import event
from tests.support.models import write_events
from tests.support.servers import wait_until
from tests.support.site import PROGRAM, Site

VALUES = sorted(each.name.removesuffix("-values.yaml") for each in CHART.glob("ci/*-values.yaml"))
OF_OTHER_OPERATORS = ("ScaledObject", "ServiceMonitor")


@pytest.fixture(scope="module")
def apiserver():
    yield from started(ApiServer)


@pytest.mark.parametrize("values", VALUES)
def test_it_lints_and_kubernetes_admits_it_at_the_restricted_level(apiserver, values):
    linted = helm("lint", "--strict", CHART, "-f", CHART / f"ci/{values}-values.yaml")
    assert linted.returncode == 0, linted.stdout
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    assert (
        apiserver.request("/api/v1/namespaces", {"metadata": {"name": values, "labels": labels}})[0]
        == 201
    )
    for manifest in rendered(values):
        if manifest["kind"] not in OF_OTHER_OPERATORS:
            assert apiserver.create(values, manifest) == (201, None)
        if template := manifest.get("spec", {}).get("template"):
            pod = {
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {"generateName": "p"},
                "spec": template["spec"],
            }
            assert apiserver.create(values, pod) == (201, None)
            assert pod["spec"]["containers"][0].pop("securityContext")["readOnlyRootFilesystem"]
            assert apiserver.create(values, pod)[0] == 403


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("modelStore.existingClaim=", "pod-local"),
        ("modelStore.existingClaim=,modelStore.url=/models", "pod-local"),
        ("modelStore.existingClaim=,modelStore.url=file:///models", "pod-local"),
        ("settings.database_url=sqlite:///x.db", "SQLite"),
        ("env[0].name=STREAMREC_DATABASE_URL", "SQLite"),
        ("database.existingSecret=", "PostgreSQL"),
        ("api.existingSecret=", "token"),
        ("worker.replica=3", "replica"),
    ],
)
def test_what_cannot_work_is_refused(settings, cause):
    done = helm("template", CHART, "-f", CHART / "ci/basic-values.yaml", f"--set={settings}")
    assert (done.returncode, cause in done.stderr) == (1, True), done.stderr


def test_the_secure_and_gpu_profiles_say_what_they_should(tmp_path, monkeypatch):
    (toml,) = (each["data"]["streamrec.toml"] for each in rendered("secure") if "data" in each)
    (tmp_path / "settings.toml").write_text(toml)
    for name in ("USERNAME", "PASSWORD"):
        monkeypatch.setenv(f"STREAMREC_KAFKA__{name}", "me")
    kafka = load_settings(tmp_path / "settings.toml").kafka
    assert (kafka.uses_tls, kafka.sasl_mechanism, kafka.key_file.name) == (
        True,
        "SCRAM-SHA-512",
        "tls.key",
    )
    worker = containers(rendered("gpu"))["worker"]
    assert (worker["image"][-4:], worker["resources"]["limits"]["nvidia.com/gpu"]) == ("-gpu", 1)
    assert {"name": "STREAMREC_BACKEND", "value": "tensorrt"} in worker["env"]
    strategies = {
        each["metadata"]["name"].rpartition("-")[2]: each["spec"].get("strategy")
        for each in rendered("gpu")
        if each["kind"] == "Deployment"
    }
    assert strategies["worker"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}


def test_every_pod_gets_the_extra_volumes_and_keda_names_that_resolve():
    manifests = rendered("secure")
    assert len(containers(manifests)) == 3
    for container in containers(manifests).values():
        assert "/etc/database" in [each["mountPath"] for each in container["volumeMounts"]]
    (scaling,) = (each for each in manifests if each["kind"] == "ScaledObject")
    brokers = scaling["spec"]["triggers"][0]["metadata"]["bootstrapServers"]
    assert re.fullmatch(r"kafka-1\.[\w-]+\.svc:9093,kafka-2\.kafka\.svc:9093", brokers)


def containers(manifests):
    pods = (
        each["spec"]["template"]["spec"] for each in manifests if "template" in each.get("spec", {})
    )
    return {container["name"]: container for pod in pods for container in pod["containers"]}


@pytest.mark.slow
def test_each_containers_command_and_environment_work(cluster, trained, tmp_path):
    """Mounts become folders here, and only the address to listen on is replaced."""
    own = {name: cluster.settings[name] for name in ("brokers", "namespace")}
    manifests = rendered(
        "basic",
        *(f"kafka.{name}={value}" for name, value in own.items()),
        "settings.trainer.preset=quick",
        "settings.trainer.overrides.training.max_epochs=4",
        "settings.trainer.overrides.ranker.max_epochs=1",
    )
    secrets = {"streamrec-database": cluster.settings["database_url"], "streamrec-api": "hush"}
    (toml,) = (each["data"]["streamrec.toml"] for each in manifests if "data" in each)
    (tmp_path / "etc/streamrec").mkdir(parents=True)
    (tmp_path / "etc/streamrec/streamrec.toml").write_text(
        toml.replace('"/models"', f'"{tmp_path}/models"')
    )

    def site_and_command(name):
        container, settings = containers(manifests)[name], {}
        assert container["command"] == [PROGRAM.name]
        for variable in container["env"]:
            value = variable.get("value") or secrets[variable["valueFrom"]["secretKeyRef"]["name"]]
            if (key := variable["name"].lower()).startswith("streamrec_"):
                settings[key.removeprefix("streamrec_")] = (
                    f"{tmp_path}{value}" if value[0] == "/" else value
                )
        site = Site(tmp_path, **settings | {"http_host": "127.0.0.1"})
        site.workers = cluster.workers
        return site, (PROGRAM, *container["args"]), container

    site, command, _ = site_and_command("migrate")
    assert "SQLite" in site.error(*command[1:], database_url=f"sqlite:///{tmp_path}/x.db")
    site.run(*command[1:], kafka__username="me", kafka__password="hush")  # with no mechanism
    site.run("import", write_events(tmp_path / "events.jsonl", trained.past[:4000]))
    running = {}
    for name in ("worker", "serve", "trainer"):
        site, command, container = site_and_command(name)
        port = "trainer__http_port" if name == "trainer" else "http_port"
        assert site.settings[port] == "8080"
        running[name] = process = site.start_worker(command=command, port_setting=port)
        probes = [
            container[each]["httpGet"]["path"] for each in container if each.endswith("Probe")
        ]
        assert [process.get(path)[0] for path in probes] == [200] * 3
    wait_until(lambda: "outcome" in running["trainer"].log, "the trainer's run", 240)
    assert '"promoted"' in running["trainer"].log
    cluster.produce("events", [event("new", "t1")])
    published = cluster.wait_for_sequences({"new": 1})["new"]
    answered = json.loads(
        running["serve"].get("/recommendations/new", Authorization="Bearer hush")[1]
    )
    for served in (published, answered):  # their scores differ, as their live counts do
        assert (served["strategy"], served["sequence"], len(served["items"])) == ("model", 1, 10)
    assert [process.stop() for process in running.values()] == [0, 0, 0]


def test_the_compose_file_is_valid_and_publishes_only_on_loopback():
    command = [program("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", "--format=json"]
    variables = {"STREAMREC_API_TOKEN": "a", "POSTGRES_PASSWORD": "b"}
    services = json.loads(subprocess.check_output(command, env=variables))["services"]
    assert {port["host_ip"] for each in services.values() for port in each.get("ports", [])} == {
        "127.0.0.1"
    }
    assert [name for name, each in services.items() if each["restart"] != "unless-stopped"] == [
        "migrate"
    ]
    assert {each["command"][0] for each in services.values() if "build" in each} == {
        "migrate",
        "worker",
        "trainer",
        "serve",
    }
