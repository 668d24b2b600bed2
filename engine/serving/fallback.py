"""Lists without a model, under the same rules."""

from collections.abc import Iterable, Iterator
from itertools import chain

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
    allowed = catalogue.allowed(history.attributes).tolist()
    fits = catalogue.in_categories(ask.categories).tolist() if ask.categories else None
    passed = history.disliked_items() | ask.excluded
    seen = set() if exclude_seen is False else history.taken_items()
    last: list[ScoredItem] = []
    spares = ((item_id, 0.0) for item_id in catalogue.spare_items(ask.categories))
    for item_id, share in chain(ranking, spares):
        entry = catalogue[item_id]
        if item_id in passed or not allowed[entry.rule] or (fits and not fits[entry.category_set]):
            continue
        passed.add(item_id)
        if item_id not in seen:
            yield ScoredItem(item_id, share)
        elif exclude_seen is None:
            last.append(ScoredItem(item_id, 0.0))
    yield from last
