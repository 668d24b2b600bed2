"""What retraining is worth: `python -m benchmarks.freshness`.

Trains on the first four fifths of MovieLens-1M by time, then takes the rest in slices. Each slice
is predicted before it is stored, and then the real trainer runs, with its gate.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

import stream_app  # noqa: F401  It sets the environment that our libraries read on import.
from benchmarks import data
from engine.config import configure
from engine.evaluation import metrics
from engine.evaluation.replay import moments, target_ids
from engine.evaluation.split import Split
from engine.log import Log
from engine.training.progress import silent
from stream_app.cli.output import print_table
from stream_app.ingest.importer import store_events
from stream_app.live.recommenders import replay_recommender, served_model
from stream_app.operations.rollout import Rollout
from stream_app.report.tables import estimate_text
from stream_app.settings import Settings
from stream_app.store.stores import Stores
from stream_app.trainer.run import Trainer
from stream_app.trainer.training import train_version

_SLICES = 8
_COMPARED_AFTER = 4  # slices, when a model is also trained afresh


def ranks(settings: Settings, stores: Stores, version: int, split: Split) -> pl.DataFrame:
    model = served_model(settings, str(version), stores.bundles.load(version))
    recommender = replay_recommender(settings, stores, model)
    events, lists = [], []
    for batch in moments(split, split.targets, [recommender]):
        served = recommender.recommend([history for _, history in batch], 10)
        events += [event for event, _ in batch]
        lists += [[item.item_id for item in each.items] for each in served]
    users = [split.data.user_ids[user] for user in split.data.users[events]]
    rows = {"user": users, "items": lists, "target": target_ids(split, events)}
    return metrics.with_ranks(pl.DataFrame(rows)).select("user", "rank")


def report(title: str, systems: dict[str, list[pl.DataFrame]]) -> None:
    statistics = {name: metrics.RANKING[name] for name in ("hit_rate", "ndcg")}
    rows = [
        [name, *map(estimate_text, metrics.estimates(pl.concat(own), statistics).values())]
        for name, own in systems.items()
    ]
    print_table(title, ["model", "HR@10", "NDCG@10"], rows)


def replay(settings: Settings, preset: str) -> None:
    log, stores, config = data.timed("ml-1m"), Stores(settings, create=True), configure(preset, {})
    events = log.events.sort("timestamp", maintain_order=True)
    bounds = [round(len(events) * (0.8 + 0.2 * n / _SLICES)) for n in range(_SLICES + 1)]
    stores.catalogue.upsert_items(log.items)
    stores.catalogue.upsert_users(log.users)
    store_events(stores.events, Log(events[: bounds[0]]).iter_events())

    def afresh() -> int:
        started = time.process_time()
        version = train_version(settings.home, stores, config, silent)
        print(f"A full run took {time.process_time() - started:.0f} CPU s.", flush=True)
        return version

    def test(start: int, end: int) -> Split:
        return Split.in_time(Log(events[:end]), 1 - (start - 0.5) / end)

    first = Rollout(stores).promote(afresh()).version
    systems = {"never retrained": [], "retrained after each slice": []}
    for number in range(_SLICES):
        active = stores.deployments.current().active.version
        if number == _COMPARED_AFTER:
            rest = test(bounds[number], bounds[-1])
            versions = {"warm starts": active, "a full run": afresh()}
            compared = {name: [ranks(settings, stores, v, rest)] for name, v in versions.items()}
            report("On all later events", compared)
        split = test(*bounds[number : number + 2])
        for own, version in zip(systems.values(), (first, active), strict=True):
            own.append(ranks(settings, stores, version, split))
        if number < _SLICES - 1:
            store_events(
                stores.events, Log(events[bounds[number] : bounds[number + 1]]).iter_events()
            )
            started = time.process_time()
            outcome = Trainer(settings, stores, "trainer", silent).run()
            print(
                f"{time.process_time() - started:.0f} CPU s: {outcome.outcome}, {outcome.reason}",
                flush=True,
            )
    report("The last fifth", systems)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--preset", default="quick")
    with TemporaryDirectory() as home:
        replay(Settings(home=Path(home), diversity=0), parser.parse_args().preset)
