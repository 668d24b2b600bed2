import json
import re
import shlex
from pathlib import Path

import polars as pl

from docs.generate import FOLDER, pages
from tests.support.models import write_events
from tests.support.site import PROGRAM

ROOT = Path(__file__).parents[2]


def test_the_generated_pages_are_current():
    assert {name: (FOLDER / name).read_text() for name in pages()} == pages()


def test_every_link_in_the_manual_leads_somewhere():
    for page in [ROOT / "README.md", *FOLDER.glob("*.md")]:
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                anchors = [
                    re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings
                ]
                assert anchor in anchors, (page.name, file, anchor)


def test_the_quick_start_runs_as_it_is_written(cluster, trained):
    for name, events in (("events", trained.past[:1500]), ("more", trained.past[1500:1600])):
        lines = write_events(cluster.folder / "events.jsonl", events)
        pl.read_ndjson(lines, infer_schema_length=None).write_csv(cluster.folder / f"{name}.csv")
    shown = []
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    for line in re.findall(r"^streamrec (.*)", "".join(blocks), re.MULTILINE):
        *arguments, last = shlex.split(line, comments=True)
        if last == "&":
            own_port = (
                arguments[: arguments.index("--http-port")]
                if "--http-port" in arguments
                else arguments
            )
            cluster.start_worker(command=(PROGRAM, *own_port))
        else:
            shown.append(cluster.run(*arguments, last))
    assert json.loads(shown[-1].splitlines()[0])["model_version"] == "1"
