"""A made-up news site, where an article is read for an hour or two and then never again."""

import random
from functools import cached_property

import polars as pl

from engine.log import EVENT_COLUMNS, Log
from schemas.event import Event
from schemas.event_types import EventType

START_MS, HOUR_MS = 1_700_000_000_000, 3_600_000


class News:
    def __init__(self, hours=24, seed=0):
        self.hours, self.seed, self.end_ms = hours, seed, START_MS + hours * HOUR_MS

    @cached_property
    def past(self):
        chance, events = random.Random(self.seed), []
        appeal = [chance.lognormvariate(0, 1) for _ in range(20 * self.hours + 40)]
        for reader in range(150 * self.hours):
            time = START_MS + reader * HOUR_MS // 150
            first = 20 * (time - START_MS) // HOUR_MS
            pace = chance.randrange(2000, 9000)
            on_offer = range(first, first + 40)
            articles = chance.choices(on_offer, appeal[first : first + 40], k=3)
            events += [
                Event(f"r{reader}", f"a{self.seed}-{each}", EventType.CLICK, time + step * pace)
                for step, each in enumerate(articles)
            ]
        return events

    def log(self):
        rows = [(e.user_id, e.item_id, 0, e.timestamp, None, None) for e in self.past]
        return Log(pl.DataFrame(rows, EVENT_COLUMNS, orient="row"))

    def rush(self, item_id, readers):
        """Readers who come to an article from the latest ones."""
        return [
            Event(f"rush{n}", each, EventType.CLICK, self.end_ms + 1000 * n + step)
            for n in range(readers)
            for step, each in enumerate([self.past[-1 - n].item_id, item_id])
        ]
