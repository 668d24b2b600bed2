"""Publishes stored users' current lists from outside the workers."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from engine.serving.policy import Ask
from schemas.recommendation import Recommendation
from stream_app.kafka.publisher import Record, list_record, tombstone
from stream_app.serving import CurrentRecommender
from stream_app.store.stores import Stores

_USERS_AT_ONCE = 256
_ATTEMPTS = 20  # a user who is this busy is about to get a list from a worker
Send = Callable[[Sequence[Record]], None]


def current_lists(
    stores: Stores,
    current: CurrentRecommender,
    pages: Iterable[list[str]],
    ask: Ask,
    send: Send | None,
) -> Iterator[list[Recommendation]]:
    """Compaction keeps the last record, so a user who moved meanwhile is published again."""
    for page in pages:
        lists: dict[str, Recommendation] = {}
        for _ in range(_ATTEMPTS):
            histories = stores.events.histories(page)
            fresh = current().recommend(histories, ask)
            lists |= zip(page, fresh, strict=True)
            if send is None:
                break
            send(list(map(list_record, fresh)))
            revisions = stores.events.revisions(page)
            moved = [each.user_id for each in histories if revisions[each.user_id] != each.revision]
            forgotten = [user_id for user_id in moved if not revisions[user_id]]
            send(list(map(tombstone, forgotten)))
            if not (page := [user_id for user_id in moved if revisions[user_id]]):
                break
        yield list(lists.values())


def paced(user_ids: Sequence[str], rate: float) -> Iterator[list[str]]:
    """Pages of users, at most `rate` a second."""
    size, started = min(_USERS_AT_ONCE, max(1, int(rate / 10))), time.monotonic()
    for start in range(0, len(user_ids), size):
        time.sleep(max(0, started + start / rate - time.monotonic()))
        yield list(user_ids[start : start + size])
