import random

import pytest

from engine.history.history import History
from engine.log import Log
from engine.training.progress import silent
from schemas.event import Event
from schemas.event_types import EventType
from stream_app.settings import Settings
from stream_app.store.log_reader import read_log
from stream_app.store.retention import expire
from stream_app.store.stores import Stores


def declaring(settings, **values):
    return Settings(home=settings.home, database_url=settings.database_url, **values)


def random_event(chance, number):
    kind = chance.choice([*range(5), 6, 7, 8, 10, 11, 12])
    return Event(
        f"u{chance.randrange(6)}",
        f"i{number}",
        EventType(kind),
        chance.randrange(1, 50),
        None,
        chance.choice([None, 1000, 90_000]),
        chance.choice([None, 0, 100_000]),
        f"own{kind}" if kind >= 10 else None,
        chance.choice([None, 0.0, 4.5]),
        chance.choice([None, {"device": "tv"}, {"place": '"Köln"'}]),
        chance.choice([None, "home"]),
        chance.choice([None, "list-1"]),
    )


@pytest.mark.parametrize("seed", range(3))
def test_every_field_comes_back_and_a_loaded_history_equals_a_grown_one(stores, seed):
    chance = random.Random(seed)
    events = [random_event(chance, number) for number in range(90)]
    stores.events.append(events)
    for user_id in {event.user_id for event in events}:
        own, grown = [event for event in events if event.user_id == user_id], History(user_id)
        for event in own:
            grown.add(event)
        (loaded,) = stores.events.histories([user_id])
        for name in ("item_ids", "packed", "names", "context", "current_item"):
            assert getattr(loaded, name) == getattr(grown, name)
        assert stores.events.events_of(user_id) == sorted(own, key=lambda event: event.timestamp)
    log = read_log(stores, silent, stores.events.last_arrival())
    assert log.events.equals(Log.of(events).events)


def test_stored_events_follow_a_changed_declaration(stores, store_settings):
    stores.events.append([Event("u", "i", EventType.POSITIVE, 1, name="rating", value=3.0)])
    types = {"rating": {"signal": "positive", "negative_below": 4}}
    stricter = Stores(declaring(store_settings, types=types))
    assert stricter.events.histories(["u"])[0].time_and_type(0) == (1, EventType.NEGATIVE)
    assert read_log(stricter, silent, stores.events.last_arrival()).events["type"].to_list() == [
        EventType.NEGATIVE
    ]
    assert stores.events.histories(["u"])[0].time_and_type(0) == (1, EventType.POSITIVE)


def test_retention_tells_declared_types_apart(stores, store_settings):
    names = ["a_b", "axb", "a_bc"]
    stores.events.append([Event("u", "i", EventType.NEUTRAL, 1, name=name) for name in names])
    stores.events.append([Event("u", "i", EventType.CART, 1), Event("u", "i", EventType.SKIP, 1)])
    types = {name: {"signal": "neutral"} for name in names}
    settings = declaring(store_settings, types=types, retention={"a_b": "1d", "cart": "1d"})
    assert expire(stores, settings.retention) == {"a_b": 1, "cart": 1}
    assert [each.label for each in stores.events.events_of("u")] == ["axb", "a_bc", "skip"]
