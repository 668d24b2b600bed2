"""Small models, and histories for them."""

from collections import defaultdict

import msgspec

from engine.config import configure
from engine.history.history import History
from engine.rules.policy import Policy
from engine.runtime.choice import CPU
from engine.serving.model import ServedModel
from engine.serving.recommender import Recommender

NOW_MS = 2_000_000_000_000
SMALL = {"model.width": 32, "model.window": 8, "training.max_epochs": 4, "ranker.max_epochs": 3}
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
    recommender.use(ServedModel("1", bundle, cache_bytes, policy.exclude_seen, backend))
    return recommender


def write_events(path, events):
    path.write_bytes(msgspec.json.Encoder().encode_lines(event.to_message() for event in events))
    return path
