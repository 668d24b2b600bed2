"""The tables of docs/options.md: `python -m benchmarks.options [accuracy] [cost] [scaling]`."""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import torch

import stream_app  # noqa: F401  It sets the environment that our libraries read on import.
from benchmarks import data
from benchmarks.speed.rig import cached_bundle
from benchmarks.speed.scoring import microseconds, recommender_for
from engine.config import configure
from engine.evaluation.report import evaluate
from engine.evaluation.split import Split
from engine.log import Log
from engine.model.fresh import fresh_attention, random_projection
from engine.runtime.bundle import Bundle
from engine.simulator import Population, simulate
from engine.training.progress import silent
from stream_app.trainer.training import train_bundle
from tests.support.models import histories_of

OPTIONS = [
    *(f"gsu.method={each}" for each in ("hnsw", "exact", "lsh", "category")),
    *(
        f"model.attention={each}"
        for each in ("sliding", "full", "anchors", "block_sparse", "lsh", "performer")
    ),
    *(f"model.positions={each}" for each in ("sinusoidal", "learned")),
    "model.norm_position=post",
    "model.norm=rms",
    *(f"model.feed_forward={each}" for each in ("relu", "experts")),
    "model.objective=masked",
]
_BUDGET = {
    "training.max_epochs": 1,
    "training.batch_tokens": 1024,
    "ranker.max_epochs": 2,
    "ranker.max_examples": 10_000,
}
_EVENTS_PER_USER = 80
_LONG = {"block": 64, "anchors": 16, "buckets": 16, "features": 64}


def _splits() -> dict[str, Split]:
    """MovieLens-1M with its times and genres, cut to each user's latest events. The last item is
    left out, and the one before it is the target."""
    log = data.timed("ml-1m")
    latest = log.events.sort("timestamp", maintain_order=True).filter(
        pl.int_range(pl.len()).reverse().over("user_id") < _EVENTS_PER_USER
    )
    log = Log(latest, log.items, log.users)
    simulated = simulate(Population(users=200, items=2000, steps=400, seed=1))
    earlier = Split.leave_one_out(log).training_log
    return {"ml-1m": Split.leave_one_out(earlier), "simulator": Split.in_time(simulated, 0.05)}


def _bundle(name: str, log: Log, option: str, checkpoint: Path | None = None) -> Bundle:
    config = configure("quick", _BUDGET | dict([option.split("=")]))
    folder = cached_bundle(
        f"{name}-{option}", lambda own: train_bundle(log, config, own, silent, checkpoint)
    )
    return Bundle.load(folder)


def accuracy() -> None:
    """The GSUs share one encoder, since the runs after the first resume from its checkpoint."""
    for name, split in _splits().items():
        with TemporaryDirectory() as scratch:
            for option in OPTIONS:
                bundle = _bundle(name, split.training_log, option, Path(scratch) / "run.pt")
                report = evaluate(split, recommender_for(bundle, diversity=0), 10, 2**62)
                ndcg = report.ranking.systems["model"]["ndcg"]
                auc = report.tasks["click"].systems["model"]["auc"]
                print(
                    f"{name} {option}: NDCG@10 {ndcg.value:.4f} ±{ndcg.high - ndcg.value:.4f}, "
                    f"click AUC {auc.value:.4f}",
                    flush=True,
                )


def cost() -> None:
    log = _splits()["ml-1m"].training_log
    first_users = Log(log.events.filter(log.events["user_id"].str.ends_with("1")))
    for option in OPTIONS:
        bundle = _bundle("ml-1m", log, option)
        histories = list(histories_of(first_users.iter_events()).values())
        recommender = recommender_for(bundle)
        each = microseconds(
            lambda own, r=recommender: r.recommend(own, 20),
            histories,
            bundle.vocabulary.names.items,
            5,
        )
        print(f"{option}: {each:.0f} us an event", flush=True)


@torch.no_grad()
def _attend(kind: str, tokens: int) -> tuple[float, float, float]:
    """Milliseconds, MiB and the relative error, in a process of its own for the peak."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    # Each token's query and key is one of 16 topics, with noise. Its value tells the topic.
    topics, which = torch.randn(2, 2, 16, 32), torch.randint(16, (tokens,))
    key, value = (each[None, :, which] + 0.3 * torch.randn(1, 2, tokens, 32) for each in topics)
    query, key = 0.8 * key * 32**-0.5, 0.8 * key

    def run(name: str, length: int = tokens) -> torch.Tensor:
        sizes = {f"model.{each}": size for each, size in _LONG.items()}
        window = _LONG["block"] if name == "sliding" else tokens
        config = configure(
            "default", sizes | {"model.attention": name, "model.window": window}
        ).model
        attention = fresh_attention(
            config, random_projection(config), torch.arange(length)[None], None
        )
        return attention(0, *(each[:, :, :length] for each in (query, key, value)))

    run(kind, 130)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, times = _peak_kib(), []
    for _ in range(3):
        started = time.perf_counter()
        result = run(kind)
        times.append(time.perf_counter() - started)
    peak, exact = _peak_kib() - before, run("full")
    return min(times) * 1000, peak / 1024, float((result - exact).norm() / exact.norm())


def _peak_kib() -> int:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def scaling() -> None:
    for kind in ("full", "sliding", "anchors", "block_sparse", "lsh", "performer"):
        for tokens in (1000, 4000, 16_000):
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                milliseconds, peak, error = pool.submit(_attend, kind, tokens).result()
            print(
                f"{kind}, {tokens:,} tokens: {milliseconds:.1f} ms, {peak:.0f} MiB, "
                f"error {error:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    parts = {"scaling": scaling, "accuracy": accuracy, "cost": cost}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    for part in parser.parse_args().parts or parts:
        parts[part]()
