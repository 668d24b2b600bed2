"""A made-up shop whose users have habits that only the richer kinds of event can show."""

import random

from engine.log import Log
from schemas.catalogue import Item
from schemas.event import Event
from schemas.event_types import EventType

SHELVES = ("toys", "tools", "food", "books", "games", "garden")
PER_SHELF = 30
HOUR_MS = 3_600_000
START_MS = 1_700_000_000_000 // (24 * HOUR_MS) * 24 * HOUR_MS
ITEMS = [Item(f"{shelf}-{n}", None, [shelf]) for shelf in SHELVES for n in range(PER_SHELF)]


def shelf_of(item_id):
    return item_id.partition("-")[0]


def number_of(item_id):
    return int(item_id.partition("-")[2])


def _first_shelf(chance, device, hour):
    if chance.random() < 0.3:
        return chance.choice(SHELVES)
    return "games" if device == "tv" else "books" if hour >= 18 else "tools"


def _session(chance, user, time, staple):
    device = chance.choice(["tv", "phone"])
    context = {"device": device, "session": f"{user}-{time}"}

    def event(item_id, kind, **fields):
        nonlocal time
        time += 20_000
        return Event(user, item_id, kind, time, context=context, **fields)

    yield event(f"garden-{chance.randrange(PER_SHELF)}", EventType.CLICK)
    shelf = _first_shelf(chance, device, time // HOUR_MS % 24)
    for number in chance.sample(range(PER_SHELF), 4):
        item_id = f"{shelf}-{number}"
        yield event(item_id, EventType.CLICK)
        if number % 3 == 0 and chance.random() < 0.5 and shelf != "food":
            yield event(item_id, EventType.PURCHASE, value=20.0)
        elif number % 3 == 1 and chance.random() < 0.6:
            yield event(item_id, EventType.POSITIVE, name="share")
    # Whoever watches a toy's video to its end stays with toys, and the others go on to food.
    watch_ms = chance.choice([1000, 60_000])
    yield event(
        f"toys-{chance.randrange(5)}", EventType.PLAY, watch_ms=watch_ms, duration_ms=60_000
    )
    if watch_ms == 1000:
        yield event(staple, EventType.PURCHASE, value=2.0)
    else:
        yield event(f"toys-{chance.randrange(5, PER_SHELF)}", EventType.CLICK)


def shop_log(users=400):
    """Food is bought again and again. Nothing else is, and nothing is ever disliked."""
    chance, events = random.Random(0), []
    for user in range(users):
        staple, bought = f"food-{chance.randrange(PER_SHELF)}", set()
        for day in sorted(chance.sample(range(6), 3)):
            time = START_MS + (24 * day + chance.randrange(24)) * HOUR_MS
            for event in _session(chance, f"u{user}", time, staple):
                is_durable = event.type is EventType.PURCHASE and event.item_id != staple
                if not (is_durable and event.item_id in bought):
                    events.append(event)
                if is_durable:
                    bought.add(event.item_id)
    return Log.of(sorted(events, key=lambda event: event.timestamp), ITEMS)
