"""The next-item and task figures of docs/accuracy.md: `python -m benchmarks.accuracy [NAME...]`.

Each is of what the Recommender serves from an exported bundle, at default settings.
"""

import argparse
import resource
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import stream_app  # noqa: F401  It sets the environment that our libraries read on import.
from benchmarks import data
from engine.config import configure
from engine.evaluation import metrics
from engine.evaluation.replay import tested_targets
from engine.evaluation.report import evaluate
from engine.evaluation.split import Split
from engine.log import Log
from engine.rules.policy import Ask, Policy
from engine.search.trending import Trending
from engine.serving.model import ServedModel
from engine.serving.recommender import Recommender
from engine.simulator import Population, simulate
from engine.training.progress import silent
from schemas.event import Event
from schemas.event_types import EventType
from stream_app.cli.output import print_table
from stream_app.report.tables import estimate_text, tables
from stream_app.report.versions import training_lines
from stream_app.trainer.training import train_bundle
from tests.support.models import history_of

_LOG_IS_COMPLETE = 2**62  # as "now": no outcome is still to come
_PLAIN = Policy()  # without diversity and exploration


class Bench:
    def __init__(
        self, scratch: Path, checkpoint: Path, validation: bool, overrides: dict[str, str]
    ) -> None:
        self._checkpoint = checkpoint
        self._scratch, self._validation, self._overrides = scratch, validation, overrides

    def next_item(
        self, name: str, preset: str, attributes: bool = False, ablate: bool = False
    ) -> None:
        """The model learns from neither the test item nor the validation item before it."""
        split = Split.leave_one_out(data.sequences(name, int(self._validation), attributes))
        log = data.sequences(name, 2, attributes)
        if ablate:
            self._ablate(split, log, preset)
        else:
            self._report(split, self._train(log, preset))

    def with_validation_item(self, name: str, preset: str) -> None:
        """The model learns from all but the test item, as some published ones do."""
        split = Split.leave_one_out(data.sequences(name, 0))
        self._report(split, self._train(data.sequences(name, 1), preset))

    def diginetica(self) -> None:
        """Each test is a new user. For validation they are made of the last training sessions."""
        sessions, tests = data.sessions("train"), data.sessions("test")
        if self._validation:
            sessions, later = sessions[:-8000], sessions[-8000:]
            tests = [each[:end] for each in later for end in range(2, len(each) + 1)]
        policy = Policy(exclude_current=False)
        recommender = self._train(data.clicks_in_order(sessions), "default", policy=policy)
        histories = [
            history_of(str(user), [Event("", each, EventType.CLICK, 0) for each in items[:-1]])
            for user, items in enumerate(tests)
        ]
        lists = [[i.item_id for i in each.items] for each in recommender.recommend(histories, 20)]
        rows = {"user": range(len(tests)), "items": lists, "target": [each[-1] for each in tests]}
        found = metrics.estimates(metrics.with_ranks(pl.DataFrame(rows)), metrics.RANKING)
        print(f"HR@20 {estimate_text(found['hit_rate'])}, MRR@20 {estimate_text(found['mrr'])}")

    def kuairand(self) -> None:
        test_ms = data.KUAIRAND_TEST_MS
        log = data.timed("kuairand", test_ms if self._validation else None)
        cut_ms = data.KUAIRAND_VALIDATION_MS if self._validation else test_ms
        split = Split.in_time(log, cut_ms=cut_ms)
        self._ablate(split, split.training_log, "default")

    def long_term_interests(self) -> None:
        log = simulate(Population(users=600, items=5000, steps=400, seed=int(self._validation)))
        split = Split.in_time(log, 0.05)
        self._ablate(split, split.training_log, "quick", {"model.window": "16"})

    def million_items(self) -> None:
        """Narrow, to keep the run short. It runs first, since the memory is the process's peak."""
        log = simulate(Population(users=40_000, items=1_000_000, steps=25, impressions=False))
        split = Split.in_time(log, 0.002)
        narrow = {"model.width": "32", "gsu.neighbours": "32", "training.max_epochs": "1"}
        recommender = self._train(split.training_log, "quick", narrow)
        print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")
        self._report(split, recommender)

    def _ablate(
        self, split: Split, log: Log, preset: str, overrides: dict[str, str] | None = None
    ) -> None:
        """One encoder under every ranker: the runs after the first resume from its checkpoint."""
        chosen = self._overrides.get("gsu.method")
        for method in [chosen] if chosen else ("hnsw", "exact", "recent", "none"):
            print(f"\ngsu.method={method}")
            settings = (overrides or {}) | {"gsu.method": method}
            self._report(split, self._train(log, preset, settings), method == "hnsw")

    def _train(
        self,
        log: Log,
        preset: str,
        overrides: dict[str, str] | None = None,
        policy: Policy = _PLAIN,
    ) -> Recommender:
        config, started = configure(preset, (overrides or {}) | self._overrides), time.monotonic()
        bundle = train_bundle(log, config, self._scratch / "bundle", silent, self._checkpoint)
        print(f"Trained in {time.monotonic() - started:.0f} s")
        print(*training_lines(bundle.manifest.facts), sep="\n", flush=True)
        recommender = Recommender(policy, lambda: Trending([], [], np.empty(0, np.int64)))
        recommender.use(ServedModel("1", bundle, 1 << 26, policy))
        return recommender

    def _report(self, split: Split, recommender: Recommender, with_encoder: bool = True) -> None:
        for table in tables(evaluate(split, recommender, 10, _LOG_IS_COMPLETE)):
            if "length" not in table.title:
                print_table(table.title, table.header, table.rows)
        if with_encoder:
            print(
                f"NDCG@10 of the encoder alone: {_encoder_ndcg(split, recommender):.4f}", flush=True
            )


def _ndcg(users: list[int], lists: list[list[str]], targets: list[str]) -> float:
    rows = metrics.with_ranks(pl.DataFrame({"user": users, "items": lists, "target": targets}))
    return metrics.RANKING["ndcg"](rows)


def _encoder_ndcg(split: Split, recommender: Recommender) -> float:
    """Without the counted candidates, the GSU, the ESU and the heads."""
    model, lists, targets = recommender.model, [], tested_targets(split)
    for event in targets:
        history = split.history(split.data.users[event], event)
        users, permits = model.users([history]), model.permits([history], Ask(10))
        (best,) = model.search.propose("encoder", *users, permits, 10)
        lists.append(model.vocabulary.item_ids[best].tolist())
    wanted = split.data.catalogue.vocabulary.item_ids[split.data.items[targets]].tolist()
    return _ndcg(split.data.users[targets], lists, wanted)


BENCHMARKS: dict[str, Callable[[Bench], None]] = {
    "million-items": Bench.million_items,
    "ml-1m-quick": lambda bench: bench.next_item("ml-1m", "quick", ablate=True),
    "ml-1m-best": lambda bench: bench.next_item("ml-1m", "best"),
    "beauty": lambda bench: bench.next_item("amazon-beauty", "best", attributes=True),
    "beauty-ids": lambda bench: bench.next_item("amazon-beauty", "best"),
    "beauty-all": lambda bench: bench.with_validation_item("amazon-beauty", "best"),
    "diginetica": Bench.diginetica,
    "kuairand": Bench.kuairand,
    "long-term": Bench.long_term_interests,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--validation", action="store_true", help="for tuning: leave the test out")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--checkpoints", type=Path, help="a folder that keeps the encoders")
    arguments = parser.parse_args()
    overrides = dict(pair.split("=", 1) for pair in arguments.set)
    for name in arguments.names or BENCHMARKS:
        print(f"\n== {name}", flush=True)
        with TemporaryDirectory() as scratch:
            checkpoint = (arguments.checkpoints or Path(scratch)) / f"{name}.pt"
            BENCHMARKS[name](Bench(Path(scratch), checkpoint, arguments.validation, overrides))


if __name__ == "__main__":
    main()
