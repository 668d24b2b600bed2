"""What each speed-up costs in accuracy, with one model on the same events."""

import dataclasses

import msgspec
import numpy as np
import polars as pl
import torch

from benchmarks.speed.rig import Rig, bundle_folder, split
from benchmarks.speed.scoring import recommender_for
from benchmarks.speed.variants import reopened
from engine.config import configure
from engine.evaluation.report import evaluate
from engine.evaluation.split import Split
from engine.features import TOKEN_ITEM, TOKEN_MINUTE
from engine.log import Log
from engine.runtime.bundle import Bundle, load_index
from engine.serving.recommender import Recommender

_USERS = 600


def _encoding_afresh(bundle: Bundle) -> Recommender:
    """With each user's vector from a float32 pass of PyTorch, in place of the cache's."""
    recommender, encoder = recommender_for(bundle, diversity=0), reopened(bundle).network.encoder
    update = recommender.model.cache.update
    table = torch.from_numpy(bundle.tables.rank.item_vectors)

    @torch.no_grad()
    def fresh(histories):
        users = update(histories)
        for vector, state in zip(users.vectors, users.states, strict=True):
            tokens = torch.from_numpy(
                state.tokens[None, -encoder.config.reach() :, :TOKEN_MINUTE].copy()
            )
            if state.length:
                vector[:] = encoder.afresh(table[tokens[..., TOKEN_ITEM]], tokens)[0, -1]
        return users

    recommender.model.cache.update = fresh
    return recommender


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
        for title, recommender in (
            systems | {"without the cache": _encoding_afresh(bundle)}
        ).items():
            report = evaluate(test, recommender, 10, np.iinfo(np.int64).max)
            ndcg = report.ranking.systems["model"]["ndcg"]
            auc = report.tasks["click"].systems["model"]["auc"]
            print(
                f"  {name}, {title}: NDCG@10 {ndcg.value:.5f}, click AUC {auc.value:.5f}",
                flush=True,
            )
