import shutil
import subprocess
from pathlib import Path

import yaml

from tests.conftest import missing

DEPLOY = Path(__file__).parents[2] / "deploy"
CHART = DEPLOY / "helm/streamrec"


def program(name):
    return shutil.which(name) or missing(f"{name} is not installed")


def helm(*arguments):
    return subprocess.run([program("helm"), *arguments], capture_output=True, text=True)


def rendered(values, *settings):
    done = helm(
        "template",
        "test",
        CHART,
        "-f",
        CHART / f"ci/{values}-values.yaml",
        *(f"--set={each}" for each in settings),
    )
    assert done.returncode == 0, done.stderr
    return list(filter(None, yaml.safe_load_all(done.stdout)))
