"""The commands, as users run them, at a usual size and at ten times that."""

import asyncio
import json
import subprocess
import time
from itertools import cycle
from pathlib import Path

import aiohttp
import numpy as np
import polars as pl
import psycopg

from benchmarks import data
from benchmarks.speed.rig import (
    PINNED,
    Rig,
    aside,
    cpu_seconds,
    histories_file,
    peer,
    write_parquet,
)
from engine.log import Log
from tests.support.site import PROGRAM, Site

_PEER_PATIENCE = 2  # times our training time
_COPIED = "timestamp, type, user_id, item_id, identity"


def _run(site: Site, *arguments: object) -> tuple[float, float, str]:
    """Seconds, peak MiB and the output."""
    started, report = time.monotonic(), site.folder / "peak"
    # Through a small process, since a child's peak starts at its parent's size.
    command = [*PINNED, "/usr/bin/time", "-f%M", "-o", report, PROGRAM, *map(str, arguments)]
    shown = subprocess.check_output(
        command, env=site.environment(), cwd=site.folder, stderr=subprocess.DEVNULL, text=True
    )
    return time.monotonic() - started, int(report.read_text()) / 1024, shown


def _bulk_load(site: Site, log: Log) -> float:
    """PostgreSQL's COPY of the same rows, into the same table with its indexes."""
    site.run("migrate")
    rows = log.events.with_columns(identity=pl.format("{}:{}:{}", "timestamp", "type", "item_id"))
    text = rows.select(_COPIED.split(", ")).write_csv(separator="\t", include_header=False)
    started = time.monotonic()
    with (
        psycopg.connect(site.settings["database_url"]) as connection,
        connection.cursor().copy(f"COPY events ({_COPIED}) FROM STDIN") as copy,
    ):
        copy.write(text)
    return time.monotonic() - started


def imports(rig: Rig) -> None:
    events = (
        data.timed("ml-1m")
        .events.sort("timestamp")
        .select("user_id", "item_id", "type", "timestamp")
    )
    tripled = pl.concat(events.with_columns(pl.col("user_id") + f"-{n}") for n in range(3))
    for rows, suffix in ((events[:300_000], "csv"), (events, "parquet"), (tripled, "csv")):
        file = write_parquet(Log(rows), rig.scratch / "events.parquet")
        if suffix == "csv":
            pl.read_parquet(file).write_csv(file := file.with_suffix(".csv"))
        with rig.site(kafka=False) as site, rig.site(kafka=False) as other:
            site.run("migrate")
            (seconds, peak, _), bulk = _run(site, "import", file), _bulk_load(other, Log(rows))
        print(
            f"  {len(rows):,} rows of {suffix}: {seconds:.1f} s, "
            f"{seconds / bulk:.1f}x COPY's {bulk:.1f} s; "
            f"{len(rows) / seconds:,.0f} a second; peak {peak:.0f} MiB",
            flush=True,
        )


async def _ask(port: int, users: list[str], clients: int, seconds: float) -> list[float]:
    turns, times, end = cycle(users), [], time.monotonic() + seconds

    async def client(session: aiohttp.ClientSession) -> None:
        while (started := time.monotonic()) < end:
            async with session.get(
                f"http://127.0.0.1:{port}/recommendations/{next(turns)}"
            ) as answer:
                await answer.read()
            times.append(time.monotonic() - started)

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        await asyncio.gather(*(client(session) for _ in range(clients)))
    return times


def _serve(site: Site, users: list[str]) -> None:
    started = time.monotonic()
    server = site.start_worker(command=(*PINNED, PROGRAM, "serve"))
    ready = time.monotonic() - started
    with aside():
        asyncio.run(_ask(server.port, users, 64, 1 + len(users) / 1000))
        alone, before = asyncio.run(_ask(server.port, users, 1, 2)), cpu_seconds(server.process.pid)
        many = asyncio.run(_ask(server.port, users, 64, 4))
    per_cpu = len(many) / (cpu_seconds(server.process.pid) - before)
    print(
        f"    serve: ready in {ready:.1f} s; {np.median(alone) * 1000:.1f} ms for one client; "
        f"{per_cpu:,.0f} lists a CPU second for 64"
    )
    server.stop()


def _beside_rectools(log: Log, file: Path, seconds: float, ndcg: float) -> None:
    command = [*peer("rectools_sasrec"), histories_file(log, file), _PEER_PATIENCE * seconds, ndcg]
    curve = json.loads(subprocess.check_output(list(map(str, command))).splitlines()[-1])
    print(
        f"    RecTools: NDCG@10 {max(value for _, value in curve):.4f} after {curve[-1][0]:.0f} s",
        flush=True,
    )


def commands(rig: Rig) -> None:
    """On MovieLens-1M without its test items, and on a tenth of its users."""
    whole = data.sequences("ml-1m", without_last=1).events
    whole = whole.with_columns(timestamp=pl.int_range(pl.len()).over("user_id") + 10**12)
    is_last = pl.col("timestamp") == pl.col("timestamp").max().over("user_id")
    for share, epochs in ((10, 4), (1, 1)):
        events = whole.filter(pl.col("user_id").cast(pl.Int64) % share == 0)
        # The last items come after all others, so that `evaluate --version` tests just those.
        later = events.filter(is_last).with_columns(timestamp=pl.lit(10**12 + 10**4, pl.Int64))
        print(f"  {len(events):,} events of {len(later):,} users", flush=True)
        with rig.site() as site:
            site.run(
                "import",
                write_parquet(Log(events.filter(~is_last)), site.folder / "earlier.parquet"),
            )
            training, peak, _ = _run(
                site, "train", "--preset=quick", f"--set=training.max_epochs={epochs}", "--promote"
            )
            site.run("import", write_parquet(Log(later), site.folder / "later.parquet"))
            seconds, _, shown = _run(site, "evaluate", "--version=1", "--json")
            ndcg = json.loads(shown)["ranking"]["systems"]["model"]["ndcg"]["value"]
            print(
                f"    train: NDCG@10 {ndcg:.4f} after {training:.0f} s, {epochs} epochs; "
                f"peak {peak:.0f} MiB"
            )
            _beside_rectools(Log(events), site.folder / "histories.json", training, ndcg)
            print(
                f"    evaluate: {seconds:.1f} s; recommend --all: "
                f"{_run(site, 'recommend', '--all')[0]:.1f} s"
            )
            print(
                f"    recommend for one user: "
                f"{_run(site, 'recommend', later['user_id'][0])[0]:.1f} s"
            )
            _serve(site, later["user_id"].to_list())
            started = time.monotonic()
            site.start_worker(command=(*PINNED, PROGRAM, "worker"))
            print(f"    worker: ready in {time.monotonic() - started:.1f} s", flush=True)
