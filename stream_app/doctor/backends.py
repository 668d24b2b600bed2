"""Builds, checks and times each back end that this machine has."""

import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from engine.runtime.backend import Backend, RankInputs, UnavailableError
from engine.runtime.bundle import Bundle
from engine.runtime.choice import BEST_FIRST, open_backend
from stream_app.doctor.finding import Finding
from stream_app.live.recommenders import backend_choice
from stream_app.process.failures import explain
from stream_app.settings import Settings

_USERS = 128
_SECONDS = 0.3


def trial_bundle() -> Bundle:
    """For a set-up that has no model yet."""
    from engine.config import configure
    from engine.simulator import Population, simulate
    from engine.training.progress import silent
    from stream_app.trainer.training import train_bundle

    config = configure("quick", {"training.max_epochs": 1, "ranker.max_epochs": 1})
    with TemporaryDirectory() as folder:
        return train_bundle(
            simulate(Population(users=100, items=200, steps=15)), config, Path(folder), silent
        )


def check_backends(settings: Settings, bundle: Bundle) -> Iterator[Finding]:
    for name in BEST_FIRST:
        subject, started = f"back end {name}", time.monotonic()
        try:
            choice = replace(backend_choice(settings), name=name)
            backend, _ = open_backend(choice, bundle, bundle.tables.rank)
            built = (
                f"{backend.name} reproduces the probes; ready in {time.monotonic() - started:.1f} s"
            )
            timings = (
                f"{_microseconds(backend, bundle, n):,.0f} us a user in batches of {n}"
                for n in (1, _USERS)
            )
            yield Finding(
                subject, "ok", f"{built}; encoder and ranker take {' and '.join(timings)}"
            )
        except UnavailableError as error:
            yield Finding(subject, "problem" if name == settings.backend else "note", str(error))
        except Exception as error:  # whatever a GPU's libraries raise is what the user came to see
            yield Finding(subject, "problem", explain(error) or repr(error))


def _microseconds(backend: Backend, bundle: Bundle, users: int) -> float:
    probes = {name: np.repeat(array[:1], users, 0) for name, array in bundle.probes.items()}
    inputs = RankInputs(*map(probes.__getitem__, RankInputs._fields))
    times: list[float] = []
    while len(times) < 3 or sum(times[1:]) < _SECONDS:
        started = time.perf_counter()
        backend.encode(probes["tokens"], probes["positions"])
        backend.rank(inputs)
        times.append(time.perf_counter() - started)
    return float(np.median(times)) / users * 1e6
