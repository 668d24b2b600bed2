"""Trains on a log's past and streams what follows: `python -m benchmarks.streamed [LOG...]`.

Each list is judged by its user's next item, beside plain counts on the same events.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import stream_app  # noqa: F401  It sets the environment that our libraries read on import.
from benchmarks.streamed.plain_counts import FreshCounts, K, OwnSuccessors
from benchmarks.streamed.protocols import Protocol, protocol
from benchmarks.streamed.systems import InProcess, ThroughKafka
from engine.config import configure
from engine.evaluation import metrics
from engine.training.progress import silent
from stream_app.report.tables import estimate_text
from stream_app.report.versions import training_lines
from stream_app.trainer.training import train_bundle

PLAIN_COUNTS = {"lastfm-1k": OwnSuccessors, "globo": FreshCounts, "taobao": OwnSuccessors}


def ndcg(system, streamed: Protocol) -> metrics.Estimate:
    targets, rows = streamed.targets(), []
    for records, events in streamed.with_records():
        for event, items in zip(events, system.lists(records, events), strict=True):
            if target := targets.get((event.user_id, event.timestamp)):
                rows.append((event.user_id, items[:K], target))
    frame = pl.DataFrame(rows, ["user", "items", "target"], orient="row")
    return metrics.estimates(metrics.with_ranks(frame), metrics.RANKING)["ndcg"]


def measure(name: str, flags: argparse.Namespace, scratch: Path) -> None:
    streamed, folder = protocol(name, flags.validation), scratch / "bundle"
    config = configure(flags.preset, dict(pair.split("=", 1) for pair in flags.set))
    checkpoint = flags.checkpoints and flags.checkpoints / f"{name}.pt"
    started = time.monotonic()
    bundle = train_bundle(streamed.past, config, folder, silent, checkpoint)
    print(f"{name}: trained in {time.monotonic() - started:.0f} s")
    print(*training_lines(bundle.manifest.facts), sep="\n")
    if flags.in_process:
        ours = ndcg(InProcess(streamed.past, folder), streamed)
    else:
        with ThroughKafka.started(streamed.past, folder) as worker:
            ours = ndcg(worker, streamed)
    plain = ndcg(PLAIN_COUNTS[name](streamed.past.iter_events()), streamed)
    print(
        f"NDCG@{K} on {len(streamed.targets()):,} steps: ours {estimate_text(ours)}, "
        f"plain counts {estimate_text(plain)}, {ours.value / plain.value:.3f}x\n",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="LOG", help=", ".join(PLAIN_COUNTS))
    parser.add_argument("--preset", default="quick")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--validation", action="store_true", help="for tuning: an earlier cut")
    parser.add_argument("--in-process", action="store_true", help="without Kafka and SQL")
    parser.add_argument("--checkpoints", type=Path, help="a folder that keeps the encoders")
    flags = parser.parse_args()
    for name in flags.names or PLAIN_COUNTS:
        with TemporaryDirectory() as scratch:
            measure(name, flags, Path(scratch))


if __name__ == "__main__":
    main()
