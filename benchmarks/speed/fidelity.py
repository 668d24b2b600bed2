"""What each speed-up costs in accuracy, with one model on the same events."""

import dataclasses

import msgspec
import numpy as np
import polars as pl

from benchmarks.speed.rig import Rig, bundle_folder, split
from benchmarks.speed.scoring import recommender_for
from engine.config import configure
from engine.evaluation.report import evaluate
from engine.evaluation.split import Split
from engine.log import Log
from engine.runtime.bundle import Bundle, load_index

_USERS = 600


def fidelity(rig: Rig) -> None:
    for name in ("ml-1m", "kuairand"):
        (earlier, later), folder = split(name), bundle_folder(name)
        own = pl.col("user_id").is_in(later.events["user_id"].unique().sort()[:_USERS].implode())
        log = Log(
            pl.concat([earlier.events.filter(own), later.events.filter(own)]),
            earlier.items,
            earlier.users,
        )
        whole = Split.leave_one_out(log).data
        test = Split(
            "time", log, whole, whole.cuts_after(whole.arrivals < len(earlier.events.filter(own)))
        )
        bundle = Bundle.load(folder)
        config = bundle.manifest.config
        scanning = msgspec.structs.replace(
            bundle.manifest, config=configure(config, {"gsu.method": "exact"})
        )
        changes = {
            "as served": {},
            "with the index's candidates": {"index": load_index(folder, bundle.tables)},
            "with an exact GSU": {"manifest": scanning},
        }
        systems = {
            title: recommender_for(dataclasses.replace(bundle, **own), diversity=0)
            for title, own in changes.items()
        }
        for title, recommender in systems.items():
            report = evaluate(test, recommender, 10, np.iinfo(np.int64).max)
            ndcg = report.ranking.systems["model"]["ndcg"]
            auc = report.tasks["click"].systems["model"]["auc"]
            print(
                f"  {name}, {title}: NDCG@10 {ndcg.value:.5f}, click AUC {auc.value:.5f}",
                flush=True,
            )
