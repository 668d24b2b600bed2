"""Makes and publishes stored users' current lists from outside the workers."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager

from engine.rules.policy import Ask
from schemas.recommendation import Recommendation
from stream_app.kafka.publisher import Publisher
from stream_app.kafka.topics import Topics, require_topics
from stream_app.live.histories import lists_for
from stream_app.live.list_publisher import LAST_CHECK_ROUNDS, ListPublisher, Lists
from stream_app.live.recommenders import CurrentRecommender
from stream_app.live.requests import Surfaces
from stream_app.settings import Settings
from stream_app.store.audit import process_name
from stream_app.store.stores import Stores
from stream_app.store.writer import JOINED

_USERS_AT_ONCE = 256

MakePage = Callable[[Sequence[str]], list[Recommendation]]


@contextmanager
def current_lists(
    settings: Settings, stores: Stores, ask: Ask, publish: bool
) -> Iterator[MakePage]:
    """Gives a function that returns some users' lists, and publishes them if it is told to.

    It then takes the request for the default surface's, and publishes the other surfaces too.
    """
    current = CurrentRecommender(settings, stores)
    asks = [ask, *Surfaces(settings).published[1:]] if publish else [ask]
    current.check(ask)

    def make(user_ids: Sequence[str]) -> list[list[Recommendation]]:
        return lists_for(current(), stores.events.histories(user_ids), asks)

    if not publish:
        yield lambda user_ids: make(user_ids)[0]
        return

    async def make_again(revisions: Mapping[str, int]) -> Lists:
        lists = Lists(dict(revisions))
        for recommendations in make(list(revisions)):
            lists.add(recommendations)
        return lists

    topics, stack = Topics.of(settings), AsyncExitStack()
    with asyncio.Runner() as runner:
        runner.run(require_topics(settings, topics.lists))
        stores.tombstones.add_topics(dict.fromkeys(topics.lists, True))
        producer = runner.run(stack.enter_async_context(Publisher.open(settings)))
        publisher = ListPublisher(settings, stores, process_name(), producer, make_again)

        def make_and_publish(user_ids: Sequence[str]) -> list[Recommendation]:
            revisions = stores.events.revisions(user_ids)
            joined = [each for each in revisions if revisions[each] == JOINED]
            links = stores.identities.of(joined)
            revisions |= stores.events.revisions(set(map(links.user_of, joined)))
            by_surface, lists = make(user_ids), Lists(revisions)
            erased = stores.erasures.of([each for each in revisions if not revisions[each]])
            for own in by_surface:
                lists.add({e.user_id: e for e in own if e.user_id not in erased}.values())
            lists.withdraw(joined)
            runner.run(publisher.note_and_publish(lists))
            runner.run(publisher.check(LAST_CHECK_ROUNDS))
            return by_surface[0]

        try:
            yield make_and_publish
        finally:
            runner.run(stack.aclose())


def timed_pages(user_ids: Sequence[str], rate: float) -> Iterator[tuple[float, list[str]]]:
    """Yields pages of users, each with the monotonic time that keeps them to `rate` a second."""
    size, due = min(_USERS_AT_ONCE, max(1, int(rate / 10))), time.monotonic()
    for start in range(0, len(user_ids), size):
        yield due, list(user_ids[start : start + size])
        due = max(due + size / rate, time.monotonic())  # no burst follows a stall


def paced(user_ids: Sequence[str], rate: float) -> Iterator[list[str]]:
    """Yields pages of users, at most `rate` a second."""
    for due, page in timed_pages(user_ids, rate):
        time.sleep(max(0, due - time.monotonic()))
        yield page
