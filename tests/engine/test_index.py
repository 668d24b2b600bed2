import numpy as np
import pytest

from engine.history.states import UserState, addresses
from engine.search.index import ItemIndex, cluster
from engine.search.retrieval import Permits, Retrieval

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
    states = [UserState(1, ITEMS) for _ in users]
    is_allowed = np.append(False, random.random(ITEMS - 1) < allowed_share)
    permits = Permits(is_allowed.astype(np.int32), np.tile([False, True], (USERS, 1)), True)

    retrieval = Retrieval(vectors, ItemIndex.of(vectors, cluster(vectors)))
    found = retrieval.candidates(addresses(states), users, permits, COUNT)

    count = min(COUNT, is_allowed.sum())
    assert is_allowed[found[:, :count]].all()
    assert not found[:, count:].any()
    assert all(len(set(own[:count])) == count for own in found)
    scores = users @ vectors.T
    last_wanted = np.sort(scores[:, is_allowed])[:, [-count]]
    assert (np.take_along_axis(scores, found[:, :count], 1) >= last_wanted - 1e-4).mean() >= 0.95
