"""Small models, and histories for them."""

import dataclasses
from collections import defaultdict

import msgspec

from engine.config import configure
from engine.history.history import History
from engine.rules.policy import Policy
from engine.runtime.bundle import Bundle
from engine.runtime.choice import CPU
from engine.runtime.export import write_bundle
from engine.serving.model import ServedModel
from engine.serving.recommender import Recommender
from engine.training.pipeline import train

NOW_MS = 2_000_000_000_000
SMALL = {"model.width": 32, "model.window": 8, "training.max_epochs": 4, "ranker.max_epochs": 2}
# So that a list depends on its user alone, and can be compared with one that is made later.
SMALL["retrieval.live_counts"] = "false"
SMALL_FLAGS = ["--preset", "quick", *(f"--set={key}={value}" for key, value in SMALL.items())]


def small_config(**overrides):
    return configure("quick", SMALL | {k.replace("__", "."): v for k, v in overrides.items()})


def histories_of(events, users=()):
    attributes = {user.user_id: user.attributes for user in users}
    by_user = defaultdict(list)
    for event in events:
        by_user[event.user_id].append(event)
    return {
        user_id: history_of(user_id, own, attributes.get(user_id))
        for user_id, own in by_user.items()
    }


def history_of(user_id, events, attributes=None):
    history = History(user_id, attributes=attributes)
    for event in events:
        history.add(event)
    return history


def recommender_of(bundle, cache_bytes=1 << 24, policy=None, trending=None, backend=CPU):
    policy = policy or Policy()
    recommender = Recommender(policy, lambda: trending)
    recommender.use(ServedModel("1", bundle, cache_bytes, policy, backend))
    return recommender


def write_events(path, events):
    path.write_bytes(msgspec.json.Encoder().encode_lines(event.to_message() for event in events))
    return path


def with_sources(bundle, turns):
    facts = msgspec.structs.replace(bundle.manifest.facts, sources=turns)
    return dataclasses.replace(
        bundle, manifest=msgspec.structs.replace(bundle.manifest, facts=facts)
    )


def bundle_of(log, config, folder):
    write_bundle(train(log, config, NOW_MS), folder)
    return Bundle.load(folder)
