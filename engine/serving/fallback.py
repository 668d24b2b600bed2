"""Lists without a model, under the same rules."""

from collections.abc import Iterable, Iterator
from itertools import chain, compress, islice

from engine.history.history import History
from engine.rules.catalogue import LiveCatalogue
from engine.rules.policy import Ask
from schemas.recommendation import ScoredItem


def permitted(
    ranking: Iterable[tuple[str, float]],
    history: History,
    catalogue: LiveCatalogue,
    exclude_seen: bool | None,
    ask: Ask,
) -> Iterator[ScoredItem]:
    """The ranking, then the catalogue's latest items.

    Where nothing says whether users come back to items, seen ones come last.
    """
    passed = history.disliked_items() | ask.excluded
    seen = set() if exclude_seen is False else history.seen_items()
    last: list[ScoredItem] = []
    spares = ((item_id, 0.0) for item_id in catalogue.latest_items(ask.categories))
    for item_id, share in _allowed(chain(ranking, spares), history, catalogue, ask):
        if item_id in passed:
            continue
        passed.add(item_id)
        if item_id not in seen:
            yield ScoredItem(item_id, share)
        elif exclude_seen is None:
            last.append(ScoredItem(item_id, 0.0))
    yield from last


def _allowed(
    ranking: Iterator[tuple[str, float]], history: History, catalogue: LiveCatalogue, ask: Ask
) -> Iterator[tuple[str, float]]:
    """Checks the rules in parts that double, since most lists end within the first."""
    size = 2 * ask.k
    while part := list(islice(ranking, size)):
        item_ids = [item_id for item_id, _ in part]
        yield from compress(part, catalogue.allowed(item_ids, history.attributes, ask.categories))
        size *= 2
