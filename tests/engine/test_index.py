import numpy as np
import pytest
import torch

from engine.history.states import States
from engine.rules.conditions import BANNED
from engine.rules.permits import RULE, Permits
from engine.search.index import ItemIndex, cluster
from engine.search.retrieval import Retrieval

ITEMS, WIDTH, USERS, COUNT = 30_000, 32, 48, 40


def catalogue(shape, random):
    noise = random.standard_normal((ITEMS, WIDTH))
    topics = random.standard_normal((300, WIDTH))[random.integers(300, size=ITEMS)]
    return {
        "topics": topics + 0.5 * noise,
        "no structure": noise,
        "a few long vectors": (topics + noise) * random.lognormal(0, 0.7, (ITEMS, 1)),
        "mostly equal": np.where(random.random((ITEMS, 1)) < 0.9, -0.01, topics + noise),
    }[shape].astype(np.float32)


@pytest.mark.parametrize("allowed_share", [1, 0.02, 0.0005])
@pytest.mark.parametrize("shape", ["topics", "no structure", "a few long vectors", "mostly equal"])
def test_the_index_finds_the_best_allowed_items_in_any_catalogue(shape, allowed_share):
    random = np.random.default_rng(0)
    vectors = catalogue(shape, random)
    users = random.standard_normal((USERS, WIDTH), np.float32)
    states = States.empty(np.ones(USERS), ITEMS)
    is_allowed = np.append(False, random.random(ITEMS - 1) < allowed_share)
    permits = Permits.without_rules(ITEMS, True).of(np.zeros(USERS, int))
    permits.offsets[~is_allowed, RULE] = BANNED

    retrieval = Retrieval(vectors, ItemIndex.of(vectors, cluster(vectors)))
    found = retrieval.candidates(states, users, permits, COUNT)

    count = min(COUNT, is_allowed.sum())
    assert is_allowed[found[:, :count]].all()
    assert not found[:, count:].any()
    assert all(len(set(own[:count])) == count for own in found)
    scores = users @ vectors.T
    last_wanted = np.sort(scores[:, is_allowed])[:, [-count]]
    assert (np.take_along_axis(scores, found[:, :count], 1) >= last_wanted - 1e-4).mean() >= 0.95


@pytest.mark.parametrize("allowed_share", [1, 0.02, 0.0005])
def test_a_devices_top_items_give_the_exact_candidates_under_any_rules(allowed_share):
    random, asked = np.random.default_rng(0), []
    vectors, users = catalogue("topics", random), random.standard_normal((USERS, WIDTH), np.float32)
    permits = Permits.without_rules(ITEMS, True).of(np.zeros(USERS, int))
    permits.offsets[random.random(ITEMS) >= allowed_share, RULE] = BANNED

    def top_items(own, count):
        asked.append(count)
        scores, items = torch.from_numpy(own @ vectors.T).topk(count)
        return items.int().numpy(), scores.numpy()

    states = States.empty(np.ones(USERS), ITEMS)
    found, exact = (
        Retrieval(vectors, None, each).candidates(states, users, permits, COUNT)
        for each in (top_items, None)
    )
    assert np.array_equal(found, exact)
    assert (len(asked) > 1) == (allowed_share < 1)
