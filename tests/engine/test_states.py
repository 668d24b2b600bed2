"""Users' states stay inside their arrays, and compiled code never goes stale."""

import random
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import engine
from engine import features as f
from engine.history.history import History
from engine.history.item_numbers import ItemNumbers
from engine.history.situations import Situations
from engine.history.state_cache import StateCache
from engine.history.states import States, place
from engine.history.token_coding import TokenCoding
from engine.loops import loop
from engine.vocabulary import Names, Vocabulary
from schemas.event import Event
from schemas.event_types import EventType
from stream_app.live.recommenders import MEGABYTE
from stream_app.settings import Settings

VOCABULARY = Vocabulary(Names([f"i{n}" for n in range(3000)], [], []))
CODING = TokenCoding(f.LAYOUT, np.zeros(1, np.int32))


def absorb(states, starts, ends, items, events):
    CODING.absorb(states, starts, ends, items, events, CODING.token_types(events))


def cache_of(budget):
    return StateCache(ItemNumbers(VOCABULARY, 0), budget, CODING, Situations((), ()))


def absorb_into(states, user, count):
    keys, events = np.arange(1, count + 1, dtype=np.int32), np.zeros(count, f.EVENT)
    absorb(states.of(slice(user, user + 1)), np.array([0]), np.array([count]), keys, events)


def test_overfilling_a_state_raises_and_leaves_its_neighbour_alone():
    states = States.empty(np.array([5, 5]), 100)
    absorb_into(states, 1, 3)
    with pytest.raises(IndexError, match="no room"):
        absorb_into(states, 0, 50)
    assert states.tokens_of(1)["item"].tolist() == [1, 2, 3]


def test_a_range_or_a_place_outside_its_array_raises():
    states, keys, events = (
        States.empty(np.array([5]), 100),
        np.ones(2, np.int32),
        np.zeros(2, f.EVENT),
    )
    with pytest.raises(IndexError, match="outside the events"):
        absorb(states, np.array([0]), np.array([3]), keys, events)
    with pytest.raises(IndexError, match="outside its pool"):
        place(states, np.array([1]), np.array([1]), 100)
    with pytest.raises(TypeError):
        absorb(states, np.array([0]), np.array([2]), keys.astype(np.int64), events)


@pytest.mark.parametrize("budget", [0, 2500, 9000, 40_000])
def test_a_ring_of_any_size_gives_each_user_their_own_events(budget):
    chance, caches = (
        random.Random(budget),
        [cache_of(budget) for _ in range(2)],
    )
    histories = [History(f"u{n}") for n in range(40)]
    for time in range(1500):
        batch = chance.sample(histories, chance.choice([1, 1, 2, 5, 20]))
        for history in batch:
            for _ in range(chance.choice([0, 1, 1, 1, 12]) * (len(history) < 150)):
                kind = EventType.CLICK if time % 3 else EventType.IMPRESSION
                history.add(Event("", f"i{chance.randrange(3000)}", kind, time))
        states = caches[chance.random() < 0.05].update(batch)
        for user, history in enumerate(batch):
            items = VOCABULARY.items(history.item_ids)
            is_shown = history.events()["type"] == f.IMPRESSION
            assert np.array_equal(states.tokens_of(user)["item"], items[~is_shown])
            assert np.array_equal(states.impressions_of(user)["item"][::-1], items[is_shown])
    assert (caches[0].hits > 0) == (budget > 0)


def test_untrained_items_keep_their_numbers_until_there_is_no_room():
    numbers = ItemNumbers(VOCABULARY, 2)
    assert numbers.find(["a", "i0"]).tolist() == [f.UNKNOWN, 1]
    assert numbers.assign(["a", "b", "a", "c"]).tolist() == [3001, 3002, 3001, f.UNKNOWN]
    assert numbers.item_ids[numbers.find(["b", "i5"])].tolist() == ["b", "i5"]


def test_the_default_budget_holds_a_hundred_thousand_users_of_165_events():
    """Tried at a hundredth of the size."""
    settings, item_ids = Settings(), VOCABULARY.names.items
    lengths = np.random.default_rng(0).multinomial(165_000, np.full(1000, 0.001))
    histories = [
        History(f"u{n}", item_ids[:own], np.zeros(own, f.EVENT)) for n, own in enumerate(lengths)
    ]
    cache = cache_of(int(settings.encoding_cache_mb * MEGABYTE / 100))
    for start in [*range(0, 1000, 50)] * 2:
        cache.update(histories[start : start + 50])
    assert (cache.hits, cache.misses) == (1000, 1000)
    assert sum(each.nbytes for each in histories) < settings.history_cache_mb * MEGABYTE / 100


def test_a_changed_constant_in_another_file_reaches_the_compiled_loops(tmp_path):
    root = Path(engine.__file__).parents[1]
    for package in ("engine", "schemas"):
        shutil.copytree(root / package, tmp_path / package)
    code = (
        "import numpy as np; from engine.history.states import States;"
        "print(States.empty(np.array([1]), 9).column('profile')[0, 0])"
    )

    def first_attribute():
        return subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)

    assert first_attribute() == "0\n"
    features = tmp_path / "engine/features.py"
    features.write_text(features.read_text().replace("UNKNOWN = 0", "UNKNOWN = 7"))
    assert first_attribute() == "7\n"


def test_a_loop_outside_the_watched_files_is_refused():
    def doubled(value: int) -> int:
        return 2 * value

    with pytest.raises(TypeError, match="outside the files"):
        loop(doubled)
