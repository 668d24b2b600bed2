"""`streamrec up`, as a newcomer meets it."""

import json
import subprocess

from tests.support.models import SMALL
from tests.support.servers import wait_until
from tests.support.site import PROGRAM

BRIEF = SMALL | {"training.max_epochs": 1, "ranker.max_epochs": 1}


def test_from_a_file_to_a_list_that_changes_and_outlives_a_kill(site, trained):
    rows = [f"{e.user_id},{e.item_id},{e.label},{e.timestamp}" for e in trained.past[:6000]]
    site.run("import", site.write("events.csv", "\n".join(["user,item,type,time", *rows])))
    overrides = "".join(f'"{key}" = "{value}"\n' for key, value in BRIEF.items())
    site.write("streamrec.toml", f"[trainer.overrides]\n{overrides}")
    everything = site.start_worker(command=(PROGRAM, "up"))

    def served():
        return json.loads(everything.get("/recommendations/ann?fields=title")[1])

    def processes():
        return json.loads(everything.get("/console/overview")[1])["status"]["workers"].values()

    wait_until(lambda: served()["model_version"] == "1", "the first model", 240)
    before, click = served(), {"user_id": "ann", "item_id": "t5", "type": "click"}
    assert everything.post("/events", click, Origin="https://elsewhere.example")[0] == 403
    assert everything.post("/events", click)[0] == 202
    assert (before["strategy"], served()["strategy"], served()["sequence"]) == (
        "trending",
        "model",
        1,
    )
    wait_until(
        lambda: any(each["role"] == "worker" and each["lists_per_second"] for each in processes()),
        "the worker's list",
    )

    family = ["pgrep", "-P", str(everything.process.pid)]
    children = subprocess.check_output(family, text=True).split()
    first = served()["items"][0]["item_id"]
    assert everything.post("/items", {"item_id": first, "title": "Kept"})[0] == 202
    assert everything.post("/events", click | {"type": "play"})[0] == 202
    everything.kill()

    def are_gone():
        states = subprocess.run(
            ["ps", "-o", "stat=", "-p", ",".join(children)], capture_output=True, text=True
        )
        return all(state.startswith("Z") for state in states.stdout.split())

    wait_until(are_gone, "the worker and the trainer to end with their parent")
    everything = site.start_worker(command=(PROGRAM, "up"))
    assert (served()["sequence"], served()["model_version"]) == (2, "1")
    ranked = everything.post("/rank", {"item_ids": [first], "fields": "title"})[1]
    assert (json.loads(ranked)["items"][0]["title"], everything.stop()) == ("Kept", 0)
