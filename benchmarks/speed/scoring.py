"""Scoring in one process, on one core."""

import json
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import batched, count

import numpy as np

from benchmarks.speed.rig import (
    MEASURED_CORE,
    Rig,
    bundle_folder,
    histories_file,
    on_cores,
    peer,
    settle,
    split,
)
from benchmarks.speed.variants import with_items, with_window
from engine.features import EVENT
from engine.history.history import NO_STATE, History
from engine.loops import load_all
from engine.rules.catalogue import Change
from engine.rules.policy import Ask
from engine.runtime.bundle import Bundle
from engine.search.retrieval import Retrieval
from engine.serving.model import ServedModel
from engine.serving.recommender import Recommender
from schemas.catalogue import Item
from schemas.event import Event
from schemas.event_types import EventType
from stream_app.live.recommenders import MEGABYTE, policy_of
from stream_app.settings import Settings
from stream_app.store.stores import Stores
from tests.support.models import histories_of

_CLOCK = count(11 * 10**11, 1000)
Score = Callable[[Sequence[History]], object]


def recommender_for(bundle: Bundle, **settings: object) -> Recommender:
    chosen = Settings(**settings)
    recommender = Recommender(policy_of(chosen), lambda: None)
    recommender.use(
        ServedModel("1", bundle, int(chosen.encoding_cache_mb * MEGABYTE), recommender.policy)
    )
    load_all()
    return recommender


def microseconds(
    score: Score, histories: Sequence[History], item_ids: Sequence[str], rounds: int = 3
) -> float:
    """For a new event of each user in turn: the median round, or the only one."""
    random, times = np.random.default_rng(0), []
    with on_cores({MEASURED_CORE}):
        for _ in range(rounds):
            taken = random.integers(len(item_ids), size=len(histories)).tolist()
            events = [
                Event(h.user_id, item_ids[n], EventType.CLICK, next(_CLOCK))
                for h, n in zip(histories, taken, strict=True)
            ]
            started = time.process_time()
            for history, event in zip(histories, events, strict=True):
                history.add(event)
            for chunk in batched(histories, 512):
                score(chunk)
            times.append((time.process_time() - started) / len(histories) * 1e6)
    return float(np.median(times))


def _top_20(model: ServedModel, in_memory: bool) -> Score:
    """Like the peer, it is given each user's history. Out of memory, the model has nothing else."""

    def score(histories: Sequence[History]) -> None:
        for history in () if in_memory else histories:
            history.state_ticket = NO_STATE
        for chunk in batched(histories, model.backend.users_at_once):
            users, permits = model.users(chunk), model.permits(chunk, Ask(20))
            model.items.numbers.item_ids[
                model.search.retrieval.candidates(*users, permits, 20)
            ].tolist()

    return score


def _lists(recommender: Recommender, ask: Ask | int = 20) -> Score:
    return lambda histories: recommender.recommend(histories, ask)


def _movielens(users: int = 6040) -> list[History]:
    return list(histories_of(split("ml-1m")[0].iter_events()).values())[:users]


def next_item(rig: Rig) -> None:
    file = histories_file(split("ml-1m")[0], rig.scratch / "histories.json")
    for window in (200, 64):
        shown = subprocess.check_output([*peer("compiled_sasrec"), file, f"--window={window}"])
        batch, theirs = min(json.loads(shown).items(), key=lambda pair: pair[1])
        model, histories = recommender_for(Bundle.load(with_window(window))).model, _movielens()
        cold, warm = (
            microseconds(_top_20(model, in_memory), histories, model.vocabulary.names.items, 5)
            for in_memory in (False, True)
        )
        print(
            f"  window {window}: the peer {theirs:.0f} us at batch {batch}; "
            f"ours {warm:.1f} us in memory "
            f"({theirs / warm:.1f}x), {cold:.1f} us otherwise ({theirs / cold:.1f}x)",
            flush=True,
        )


def features(rig: Rig) -> None:
    bundle, histories = Bundle.load(bundle_folder("ml-1m")), _movielens(2000)
    recommender, records = recommender_for(bundle), split("ml-1m")[0].items
    usual, item_ids = recommender.policy, bundle.vocabulary.names.items
    recommender.update_catalogue(Change(item.item_id, item) for item in records)

    def report(title: str, ask: Ask | int = 20, **policy: object) -> None:
        recommender.policy = replace(usual, **policy)
        print(
            f"  {title}: {microseconds(_lists(recommender, ask), histories, item_ids):.0f} us",
            flush=True,
        )

    report("a list at default settings")
    report("without diversity", diversity=0)
    report("with a cap of 8 for a category", max_per_category=8)
    report("from one category", Ask(20, frozenset({"Comedy"})))
    report("with reasons", Ask(20, reasons=True))
    report("with a queue of 5", Ask(20, queue=5))
    rules = ({"country": [str(n % 50)]} for n in count())
    recommender.update_catalogue(
        Change(each, Item(each, restrictions=next(rules))) for each in item_ids[::2]
    )
    report("with half the items restricted")
    recommender.update_catalogue(
        Change(f"new-{n}", Item(f"new-{n}", categories=item.categories))
        for n, item in enumerate(records)
    )
    report("and 2,048 new items")


def _long_histories(bundle: Bundle, users: int, events: int) -> list[History]:
    """Of items drawn by popularity."""
    random, names = np.random.default_rng(0), bundle.vocabulary.item_ids
    rows = np.zeros(events, EVENT)
    rows["time"], rows["watch_ms"] = np.arange(events) * 60_000, -1
    return [
        History(f"{events}-{user}", names[(len(names) ** random.random(events)).astype(int)], rows)
        for user in range(users)
    ]


def history_length(rig: Rig) -> None:
    for items, exclude_seen in ((10_000, False), (1_000_000, True)):
        bundle = Bundle.load(with_items(items))
        recommender, times = recommender_for(bundle, exclude_seen=exclude_seen), []
        for events in (300, 30_000):
            histories = _long_histories(bundle, 256, events)
            times.append(
                microseconds(
                    _lists(recommender), histories, bundle.vocabulary.names.items[:3000], 9
                )
            )
        print(
            f"  {items:,} items, exclude_seen={exclude_seen}: {times[0]:.0f} us after 300 events, "
            f"{times[1]:.0f} us after 30,000 ({times[1] / times[0]:.2f}x)",
            flush=True,
        )


def catalogue_size(rig: Rig) -> None:
    for items in (10_000, 100_000, 1_000_000):
        folder, histories, started = with_items(items), _movielens(2000), time.monotonic()
        recommender = recommender_for(Bundle.load(folder))
        loading, model = time.monotonic() - started, recommender.model
        cost = microseconds(_lists(recommender), histories, model.vocabulary.names.items[:3000])
        exact, shares = Retrieval(model.items.search_tables.item_vectors, None), []
        for chunk in batched(histories[:512], 32):
            users, permits = model.users(chunk), model.permits(chunk, Ask(40))
            found, best = (
                each.candidates(*users, permits, 40) for each in (model.search.retrieval, exact)
            )
            shares += [np.isin(wanted, own).mean() for own, wanted in zip(found, best, strict=True)]
        print(
            f"  {items:,} items: {cost:.0f} us, recall {np.mean(shares):.3f}; "
            f"loads in {loading:.1f} s",
            flush=True,
        )


def rule_changes(rig: Rig) -> None:
    """What one list costs at 100,000 items, each with categories and a restriction of its own."""
    bundle, (history,) = Bundle.load(with_items(100_000)), _movielens(1)
    recommender, random = recommender_for(bundle), np.random.default_rng(0)
    history.attributes, item_ids = {"country": "0"}, bundle.vocabulary.names.items

    def change(item_id: str) -> Change:
        categories, countries = (random.integers(n, size=4).astype(str).tolist() for n in (200, 50))
        return Change(
            item_id, Item(item_id, None, categories, restrictions={"country": ["0", *countries]})
        )

    recommender.update_catalogue(map(change, item_ids))
    numbers = count()

    def after_a_restriction(histories: Sequence[History]) -> None:
        item = Item(item_ids[next(numbers)], restrictions={"plan": [str(next(numbers))]})
        recommender.update_catalogue([Change(item.item_id, item)])
        recommender.recommend(histories, 20)

    for title, score in {
        "a list by itself": _lists(recommender),
        "from a category that 2% have": _lists(recommender, Ask(20, frozenset({"7"}))),
        "with a new restriction before it": after_a_restriction,
    }.items():
        print(
            f"  {title}: {microseconds(score, [history], item_ids[:3000], 99):.0f} us", flush=True
        )


def cold_user(rig: Rig) -> None:
    bundle, warm = Bundle.load(with_items(10_000)), _movielens(2000)
    recommender = recommender_for(bundle, exclude_seen=False)
    item_ids = bundle.vocabulary.names.items
    unit = microseconds(_lists(recommender), warm, item_ids)
    cold = _long_histories(bundle, 20, 10_000)
    for sqlite in (False, True):
        with rig.site(sqlite, kafka=False) as site:
            store, times = Stores(Settings(**site.settings), create=True).events, []
            for step in range(0, 10_000, 500):  # interleaved, so that no user's rows lie together
                store.append(
                    Event(h.user_id, h.item_ids[n], EventType.CLICK, 10**12 + n)
                    for n in range(step, step + 500)
                    for h in cold
                )
            settle(site)
            with on_cores({MEASURED_CORE}):
                for history in cold:
                    started = np.array([time.perf_counter(), time.process_time()])
                    recommender.recommend(store.histories([history.user_id]), 20)
                    times.append(
                        (np.array([time.perf_counter(), time.process_time()]) - started) * 1e6
                    )
        wall, cpu = np.median(times, 0)
        print(
            f"  {'SQLite' if sqlite else 'PostgreSQL'}: {wall / 1000:.1f} ms, "
            f"or {wall / unit:.0f} warm events of "
            f"{unit:.0f} us; {cpu / unit:.0f} in our own CPU time"
        )
