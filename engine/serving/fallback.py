"""Lists without a model, under the same rules."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, compress, islice

import numpy as np

from engine.history.history import History
from engine.rules.catalogue import LiveCatalogue
from engine.rules.list_rules import ListRules
from engine.rules.ordering import arrange, within_caps
from engine.rules.policy import Ask, Policy
from engine.rules.selections import Selection
from schemas.recommendation import ScoredItem

_SMALLEST_SHARE = 1e-9  # in place of 0, so that a factor counts among the spares too


def ranked(
    ranking: Iterable[tuple[str, float]],
    history: History,
    catalogue: LiveCatalogue,
    exclude_seen: bool | None,
    rules: ListRules,
    count: int,
) -> list[ScoredItem]:
    """Returns the first items of a ranking that can be read again, after all the rules."""

    def among(selection: Selection | None) -> Iterator[ScoredItem]:
        return permitted(ranking, history, catalogue, exclude_seen, rules.ask, selection)

    items = among(rules.selection)
    if rules.boosts:
        boosted = (each for boost in rules.boosts for each in islice(among(boost.selection), count))
        first = {each.item_id: each for each in chain(islice(items, 2 * count), boosted)}
        rest = (each for each in items if each.item_id not in first)
        items = chain(_with_boosts(list(first.values()), catalogue, rules), rest)
    if rules.policy.has_caps:
        return within_caps(items, catalogue, rules.policy, count)[0]
    return list(islice(items, count))


def by_score(
    items: list[ScoredItem], catalogue: LiveCatalogue, rules: ListRules
) -> list[ScoredItem]:
    """Orders given items. A boost's factor counts, but its share of the places does not."""
    for item in items:
        row = catalogue[item.item_id].row
        item.score *= math.prod(factor for factor, _, own in rules.boosts if own.flags[row])
    return sorted(items, key=lambda item: -item.score)


def _with_boosts(
    items: list[ScoredItem], catalogue: LiveCatalogue, rules: ListRules
) -> list[ScoredItem]:
    rows = np.array([[catalogue[each.item_id].row for each in items]], np.int64)
    logs = np.log(np.array([[max(each.score, _SMALLEST_SHARE) for each in items]], np.float32))
    for factor, _, selection in rules.boosts:
        logs += np.float32(np.log(factor)) * selection.flags[rows]
    reserved = [(share, own.flags[rows]) for _, share, own in rules.boosts if share]
    vectors, is_new = np.zeros((2, 1), np.float32), np.zeros(rows.shape, np.bool_)
    candidates, seeds = np.ones(rows.shape, np.int32), np.zeros(1, np.int64)
    (order,), (arranged,), _ = arrange(
        candidates, logs, vectors, vectors[0], Policy(), reserved, is_new, seeds, len(items)
    )
    scores = np.exp(arranged.astype(float)).round(6).tolist()
    return [ScoredItem(items[n].item_id, score) for n, score in zip(order, scores, strict=True)]


def permitted(
    ranking: Iterable[tuple[str, float]],
    history: History,
    catalogue: LiveCatalogue,
    exclude_seen: bool | None,
    ask: Ask,
    selection: Selection | None = None,
) -> Iterator[ScoredItem]:
    """The ranking, then the catalogue's latest items.

    Where nothing says whether users come back to items, seen ones come last.
    """
    passed = history.disliked_items() | ask.excluded
    seen = set() if exclude_seen is False else history.seen_items()
    last: list[ScoredItem] = []
    spares = catalogue.latest_items(ask.categories)
    if selection:
        spares = map(catalogue.item_ids.__getitem__, selection.rows[::-1])
    everything = chain(ranking, ((item_id, 0.0) for item_id in spares))
    for item_id, share in _allowed(everything, history, catalogue, ask, selection):
        if item_id in passed:
            continue
        passed.add(item_id)
        if item_id not in seen:
            yield ScoredItem(item_id, share)
        elif exclude_seen is None:
            last.append(ScoredItem(item_id, 0.0))
    yield from last


def _allowed(
    ranking: Iterator[tuple[str, float]],
    history: History,
    catalogue: LiveCatalogue,
    ask: Ask,
    selection: Selection | None,
) -> Iterator[tuple[str, float]]:
    """Checks the rules in parts that double, since most lists end within the first."""
    size, selected = 2 * ask.k, selection.flags if selection else None
    while part := list(islice(ranking, size)):
        item_ids = [item_id for item_id, _ in part]
        yield from compress(
            part, catalogue.allowed(item_ids, history.attributes, ask.categories, selected)
        )
        size *= 2
