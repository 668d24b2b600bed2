"""What event types, contexts and texts add: `python -m benchmarks.side_information NAME...`.

Each figure is of what the Recommender serves from an exported bundle, at default settings.
"""

import argparse
import zlib
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

import stream_app  # noqa: F401  It sets the environment that our libraries read on import.
from benchmarks import data
from engine.arrays import Ints
from engine.config import configure
from engine.evaluation import metrics
from engine.evaluation.replay import moments, target_ids, tested_targets
from engine.evaluation.split import Split
from engine.log import Log
from engine.rules.catalogue import Change
from engine.rules.policy import Blend, Policy
from engine.runtime.bundle import Bundle
from engine.search.trending import Trending
from engine.serving.model import ServedModel
from engine.serving.recommender import Recommender
from engine.training.progress import silent
from schemas.event import Event
from schemas.event_types import EventType
from stream_app.live.recommenders import policy_of
from stream_app.report.tables import estimate_text
from stream_app.report.versions import training_lines
from stream_app.settings import Settings
from stream_app.trainer.training import train_bundle
from tests.support.models import history_of

SENTENCE_MODEL = "Xenova/all-MiniLM-L6-v2"
TEXTS = {"none": {"text.enabled": False}, "n-grams": {}, "model": {"text.model": SENTENCE_MODEL}}
_HOUR_MS = 3_600_000
_GLOBO_CUT_MS = 1507122000000


class Bench:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self._arguments, self._scratch = arguments, scratch
        self._overrides = dict(pair.split("=", 1) for pair in arguments.set)

    def purchases(self) -> None:
        """Taobao with its carts and purchases, judged before each purchase of its last fifth."""
        log = data.taobao_with_purchases()
        if self._arguments.validation:
            log = Log(log.events[: int(0.8 * len(log.events))], log.items)
        split = Split.in_time(log, 0.2)
        bundle, targets = self._train(split.training_log), tested_targets(split)
        is_purchase = split.data.types[targets] == EventType.PURCHASE
        first = None
        for weight in (0, 0.5, 1):
            rows = _ranks(split, targets, bundle, Policy(Blend(purchase=weight)))
            first = rows if first is None else first
            _print(
                f"weight {weight}, purchases", rows.filter(is_purchase), first.filter(is_purchase)
            )
            _print(f"weight {weight}, all", rows, first)

    def context(self) -> None:
        """Globo's two hours after a day of training, with and without its three fields."""
        cut_ms = _GLOBO_CUT_MS - 4 * _HOUR_MS * self._arguments.validation
        span = pl.col("timestamp").is_between(cut_ms - 24 * _HOUR_MS, cut_ms + 2 * _HOUR_MS, "left")
        events, first = data.globo_with_context().events.filter(span), None
        for name, own in (("without", events.drop("context")), ("with", events)):
            split = Split.in_time(Log(own), cut_ms=cut_ms)
            rows = _ranks(split, tested_targets(split), self._train(split.training_log), Policy())
            first = rows if first is None else first
            _print(f"{name} context", rows, first)

    def text(self) -> None:
        """Beauty's usual test, with its titles."""
        split = Split.leave_one_out(data.beauty_with_titles(int(self._arguments.validation)))
        for name in self._arguments.texts:
            bundle = self._train(data.beauty_with_titles(2), TEXTS[name])
            _print(name, _ranks(split, tested_targets(split), bundle, Policy()))

    def cold_items(self) -> None:
        """A tenth of Beauty's items lose their events, and each is the target that it was.

        Their records are either in the catalogue at training or arrive after it.
        """
        whole, log = (
            data.beauty_with_titles(int(self._arguments.validation)),
            data.beauty_with_titles(2),
        )
        cold = [item.item_id for item in log.items if zlib.crc32(item.item_id.encode()) % 10 == 0]
        is_cold = pl.col("item_id").is_in(cold)
        is_last = pl.col("user_id").is_last_distinct()
        split = Split.leave_one_out(Log(whole.events.filter(is_last | ~is_cold), whole.items))
        targets = tested_targets(split)
        is_cold_target = np.isin(target_ids(split, targets), cold)
        items = [each for each in log.items if not (self._arguments.later and each.item_id in cold)]
        for name in self._arguments.texts:
            bundle = self._train(Log(log.events.filter(~is_cold), items), TEXTS[name])
            rows = _ranks(split, targets, bundle, policy_of(Settings()))
            _print(f"{name}, cold targets", rows.filter(is_cold_target))
            _print(f"{name}, other targets", rows.filter(~is_cold_target))

    def dislikes(self) -> None:
        """MovieLens-100K, with and without its ratings of 1 and 2 as dislikes."""
        for has_dislikes in (True, False):
            log = data.movielens_100k(has_dislikes)
            recommender = _recommender(self._train(log), policy_of(Settings()))
            recommender.update_catalogue(Change(item.item_id, item) for item in log.items)
            counts = log.events["item_id"].value_counts(sort=True)["item_id"]
            for genre in ("Children's", "Horror", "Sci-Fi", "Romance"):
                of_genre = {item.item_id for item in log.items if genre in item.categories}
                five = [item_id for item_id in counts if item_id in of_genre][:5]
                liked, disliked = (
                    _list_after(recommender, five, kind, log)
                    for kind in (EventType.FAVOURITE, EventType.DISLIKE)
                )
                print(
                    f"dislikes in the log: {has_dislikes}, {genre}: {len(liked & disliked)} of 20 "
                    f"shared; of the genre {len(liked & of_genre)} and {len(disliked & of_genre)}"
                )

    def _train(self, log: Log, overrides: dict[str, object] | None = None) -> Bundle:
        config = configure(self._arguments.preset, (overrides or {}) | self._overrides)
        bundle = train_bundle(log, config, self._scratch, silent)
        print(*training_lines(bundle.manifest.facts), sep="\n", flush=True)
        return bundle


def _recommender(bundle: Bundle, policy: Policy) -> Recommender:
    recommender = Recommender(policy, lambda: Trending([], [], np.empty(0, np.int64)))
    recommender.use(ServedModel("1", bundle, 1 << 27, policy))
    return recommender


def _list_after(
    recommender: Recommender, item_ids: list[str], kind: EventType, log: Log
) -> set[str]:
    now_ms = log.events["timestamp"].max()
    events = [Event("u", each, kind, now_ms + 30_000 * n) for n, each in enumerate(item_ids)]
    (served,) = recommender.recommend([history_of("u", events)], 20)
    return {item.item_id for item in served.items}


def _ranks(split: Split, targets: Ints, bundle: Bundle, policy: Policy) -> pl.DataFrame:
    """Returns each target's place among the first ten of a list of the default length."""
    recommender, served = _recommender(bundle, policy), {}
    for batch in moments(split, targets, [recommender]):
        lists = recommender.recommend([history for _, history in batch], Settings().list_size)
        for (event, _), own in zip(batch, lists, strict=True):
            served[event] = [item.item_id for item in own.items[:10]]
    rows = {
        "user": split.data.users[targets],
        "items": [served[event] for event in targets.tolist()],
        "target": target_ids(split, targets),
    }
    return metrics.with_ranks(pl.DataFrame(rows)).select("user", "rank")


def _print(title: str, rows: pl.DataFrame, baseline: pl.DataFrame | None = None) -> None:
    found = metrics.estimates(rows, metrics.RANKING)
    line = f"HR@10 {estimate_text(found['hit_rate'])}, NDCG@10 {estimate_text(found['ndcg'])}"
    mean = {"gain": metrics.statistic_of(pl.col("gain").mean())}
    for k in (3, 10) if baseline is not None else ():
        hits, others = (
            (each["rank"] <= k).fill_null(False).cast(float) for each in (rows, baseline)
        )
        gain = metrics.estimates(rows.select("user", gain=hits - others), mean)["gain"]
        line += f"; HR@{k} {hits.mean():.4f}, above the first by {estimate_text(gain)}"
    print(f"{title} ({len(rows):,} targets): {line}", flush=True)


BENCHMARKS: dict[str, Callable[[Bench], None]] = {
    "purchases": Bench.purchases,
    "dislikes": Bench.dislikes,
    "context": Bench.context,
    "text": Bench.text,
    "cold-items": Bench.cold_items,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=BENCHMARKS)
    parser.add_argument("--validation", action="store_true", help="for tuning: leave the test out")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--texts", nargs="+", choices=TEXTS, default=list(TEXTS))
    parser.add_argument("--later", action="store_true", help="cold items come after the training")
    arguments = parser.parse_args()
    for name in arguments.names:
        print(f"\n== {name}", flush=True)
        with TemporaryDirectory() as scratch:
            BENCHMARKS[name](Bench(arguments, Path(scratch)))


if __name__ == "__main__":
    main()
