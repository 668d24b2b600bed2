"""Designs of scheduled sampling, judged by the play-next queue on Last.fm.

`python -m benchmarks.scheduled_sampling [DESIGN...]`. The default is chosen from this, so it uses
the validation cut.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import stream_app  # noqa: F401  It sets the environment that our libraries read on import.
from benchmarks.streamed.protocols import Protocol, protocol
from benchmarks.streamed.systems import InProcess
from engine.config import configure
from engine.history.history import History
from engine.history.tokens import bar_latest, copied
from engine.rules.policy import Ask
from engine.serving.model import ServedModel
from engine.serving.queue import usual_moves
from engine.training.progress import silent
from stream_app.trainer.training import train_bundle

LENGTH = 5
DESIGNS = {
    "none": {"rate": 0},
    "none-again": {"rate": 0},  # with another seed, which shows the noise
    "0.02": {"rate": 0.02},
    "0.3": {"rate": 0.3},
    "top-8": {"rate": 0.3, "top": 8},
    "soft": {"rate": 0.3, "top": 8, "soft": True},
    "last-epochs": {"rate": 0.3, "top": 8, "schedule": "last_epochs"},
}


def encoder_queues(model: ServedModel, histories: list[History]) -> list[list[str]]:
    """Returns queues from the encoder alone, which is all that scheduled sampling trains."""
    states = copied(model.users(histories).states, LENGTH, len(model.vocabulary))
    permits, users = model.permits(histories, Ask(1)), np.arange(len(histories))
    (moves, token_types), chosen = usual_moves(states), []
    for _ in range(LENGTH):
        encoded = model.encode(states)
        bar_latest(states)
        chosen.append(model.search.propose("encoder", *encoded, permits, 1)[:, 0])
        events = moves.copy()
        events["time"] += states.column("last_time")
        model.coding.absorb(states, users, users + 1, chosen[-1], events, token_types)
    return model.items.numbers.item_ids[np.stack(chosen, 1)].tolist()


def judged(system: InProcess, streamed: Protocol) -> Iterator[list[list[bool]]]:
    """Yields, for the served queue and the encoder's, whether each place is among the next five."""
    futures: dict[str, list[str]] = {}
    for event in (event for events in streamed.rounds for event in events):
        futures.setdefault(event.user_id, []).append(event.item_id)
    for done, (records, events) in enumerate(streamed.with_records(), 1):
        histories = system.add(records, events)
        served = system.recommender.recommend(histories, Ask(1, queue=LENGTH))
        for each, alone in zip(
            served, encoder_queues(system.recommender.model, histories), strict=True
        ):
            following = futures[each.user_id][done : done + LENGTH]
            if len(following) == LENGTH:
                queues = [item.item_id for item in each.queue], alone
                yield [[item in following for item in queue] for queue in queues]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="DESIGN", help=", ".join(DESIGNS))
    parser.add_argument("--preset", default="quick")
    flags, streamed = parser.parse_args(), protocol("lastfm-1k", validation=True)
    for name in flags.names or DESIGNS:
        keys = {f"scheduled_sampling.{key}": value for key, value in DESIGNS[name].items()}
        config = configure(flags.preset, keys | {"training.seed": int(name == "none-again")})
        with TemporaryDirectory() as scratch:
            folder, started = Path(scratch) / "bundle", time.monotonic()
            train_bundle(streamed.past, config, folder, silent)
            seconds = time.monotonic() - started
            hits = np.array(list(judged(InProcess(streamed.past, folder), streamed)))
        print(f"{name}: {len(hits):,} queues, trained in {seconds:.0f} s")
        for who, by_place in zip(("served", "encoder"), hits.mean(0), strict=True):
            print(f"  {who}: {by_place.mean():.4f}, by place {by_place.round(4)}", flush=True)


if __name__ == "__main__":
    main()
