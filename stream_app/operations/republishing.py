"""Makes and publishes stored users' current lists from outside the workers."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager

from engine.rules.policy import Ask
from schemas.recommendation import Recommendation
from stream_app.kafka.publisher import Publisher
from stream_app.kafka.topics import Topics, require_topics
from stream_app.live.list_publisher import ListPublisher, Lists
from stream_app.live.recommenders import CurrentRecommender
from stream_app.settings import Settings
from stream_app.store.audit import process_name
from stream_app.store.stores import Stores

_USERS_AT_ONCE = 256
_CHECK_ROUNDS = 20  # a worker takes over a user who is busier than this

MakePage = Callable[[list[str]], list[Recommendation]]


@contextmanager
def current_lists(
    settings: Settings, stores: Stores, ask: Ask, publish: bool
) -> Iterator[MakePage]:
    """Gives a function that returns some users' lists, and publishes them if it is told to."""
    current = CurrentRecommender(settings, stores)

    def make(user_ids: Sequence[str]) -> list[Recommendation]:
        return current().recommend(stores.events.histories(user_ids), ask)

    if not publish:
        yield make
        return

    async def make_again(revisions: Mapping[str, int]) -> Lists:
        lists = Lists(dict(revisions))
        lists.add(make(list(revisions)))
        return lists

    topics, stack = Topics.of(settings), AsyncExitStack()
    with asyncio.Runner() as runner:
        runner.run(require_topics(settings, [topics.recommendations]))
        stores.tombstones.add_topics({topics.recommendations: True})
        producer = runner.run(stack.enter_async_context(Publisher.open(settings)))
        publisher = ListPublisher(settings, stores, process_name(), producer, make_again)

        def make_and_publish(user_ids: list[str]) -> list[Recommendation]:
            revisions = stores.events.revisions(user_ids)
            recommendations, lists = make(user_ids), Lists(revisions)
            erased = stores.erasures.of([each for each in user_ids if not revisions[each]])
            lists.add([each for each in recommendations if each.user_id not in erased])
            runner.run(publisher.note_and_publish(lists))
            runner.run(publisher.check(_CHECK_ROUNDS))
            return recommendations

        try:
            yield make_and_publish
        finally:
            runner.run(stack.aclose())


def paced(user_ids: Sequence[str], rate: float) -> Iterator[list[str]]:
    """Pages of users, at most `rate` a second."""
    size, started = min(_USERS_AT_ONCE, max(1, int(rate / 10))), time.monotonic()
    for start in range(0, len(user_ids), size):
        time.sleep(max(0, started + start / rate - time.monotonic()))
        yield list(user_ids[start : start + size])
