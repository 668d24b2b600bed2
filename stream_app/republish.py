"""Publishes stored users' current lists from outside the workers."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from schemas.recommendation import Recommendation
from stream_app.serving import CurrentRecommender
from stream_app.store.stores import Stores

USERS_AT_ONCE = 256
Send = Callable[[Sequence[Recommendation]], None]


def current_lists(
    stores: Stores,
    current: CurrentRecommender,
    pages: Iterable[list[str]],
    k: int,
    send: Send | None,
) -> Iterator[list[Recommendation]]:
    """Compaction keeps the last record, so a user who moved meanwhile is published again."""
    for page in pages:
        lists: dict[str, Recommendation] = {}
        while page:
            histories = stores.events.histories(page)
            fresh = current().recommend(histories, k)
            lists |= zip(page, fresh, strict=True)
            if send is None:
                break
            send(fresh)
            revisions = stores.events.revisions(page)
            page = [each.user_id for each in histories if revisions[each.user_id] != each.revision]
        yield list(lists.values())


def paced(user_ids: Sequence[str], rate: float) -> Iterator[list[str]]:
    """Pages of users, at most `rate` a second."""
    size, started = min(USERS_AT_ONCE, max(1, int(rate / 10))), time.monotonic()
    for start in range(0, len(user_ids), size):
        time.sleep(max(0, started + start / rate - time.monotonic()))
        yield list(user_ids[start : start + size])
