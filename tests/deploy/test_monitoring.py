import json
import re
import subprocess

import yaml

from tests.deploy.tools import DEPLOY, program

FOLDER = DEPLOY / "monitoring"


def queries():
    panels = json.loads((FOLDER / "dashboard.json").read_text())["panels"]
    return [
        target["expr"].replace("$__rate_interval", "1m")
        for panel in panels
        for target in panel["targets"]
    ]


def test_promtool_takes_the_rules_and_the_dashboards_queries(tmp_path):
    rules = [{"record": f"panel{n}", "expr": query} for n, query in enumerate(queries())]
    (tmp_path / "panels.yaml").write_text(
        yaml.dump({"groups": [{"name": "panels", "rules": rules}]})
    )
    for arguments in (
        ("check", "rules", "alerts.yaml", tmp_path / "panels.yaml"),
        ("test", "rules", "alerts.test.yaml"),
    ):
        done = subprocess.run(
            [program("promtool"), *arguments], cwd=FOLDER, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr


def test_a_worker_exports_every_metric_that_they_name_from_its_start(cluster):
    text = (FOLDER / "alerts.yaml").read_text() + " ".join(queries())
    named = set(re.findall(r"\b(?:streamrec|process)_\w+", text))
    exported = set(re.findall(r"^\w+", cluster.start_worker().get("/metrics")[1], re.MULTILINE))
    assert (len(named) > 15, named - exported) == (True, set())
