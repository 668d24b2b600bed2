"""Candidates for a list of related items. They come from one item, whoever the user is."""

import numpy as np

from engine.arrays import Floats, Ints
from engine.search.mixture import Source
from engine.search.selection import best_allowed
from engine.serving.model import ServedModel, Users
from engine.serving.model_rules import Scope
from engine.text.encoder import unit

_SOURCES: tuple[Source, ...] = ("transitions", "live steps", "like text", "like items")
_SCANNED_TEXTS = 20_000  # of the most popular items, for one that has no neighbour list


def related_candidates(
    model: ServedModel, visitor: Users, users: Users, scope: Scope, count: int
) -> Ints:
    """Returns [users, count]. The visitor's only event is a click on the item.

    The sources take turns: the encoder, the item's HNSW neighbours, what is taken after it, and
    what has like content. An untrained item has only the last two.
    """
    (item,), tables = visitor.states.current_items(), model.items.search_tables
    alone = visitor.of(np.zeros(users.states.users, np.int64))
    proposals = [model.search.propose(name, *alone, scope.permits, count) for name in _SOURCES]
    if model.items.input_items[item]:
        by_encoder = model.search.propose("encoder", *alone, scope.permits, count, scope.among)
        neighbours = _in_order(alone, scope, tables.neighbours[[item]], count)
        proposals = [by_encoder[:, ::2], by_encoder[:, 1::2], neighbours, *proposals]
    else:
        proposals.append(best_allowed(alone.states, scope.permits, *_like(model, item), count))
    in_turns = np.zeros((users.states.users, count, len(proposals)), np.int32)
    for turn, own in enumerate(proposals):
        in_turns[:, : own.shape[1], turn] = own
    distinct = model.search.joined([in_turns.reshape(len(in_turns), -1)], count * len(proposals))
    return _in_order(users, scope, distinct, count)


def _in_order(users: Users, scope: Scope, items: Ints, count: int) -> Ints:
    """Returns the first of these items that each user may be shown."""
    falling = -np.arange(items.shape[1], dtype=np.float32)[None]
    return best_allowed(users.states, scope.permits, items, falling, count)


def _like(model: ServedModel, item: int) -> tuple[Ints, Floats]:
    """Returns the popular and the new items with their likeness to one, by content and text."""
    known = model.items
    popular = np.arange(1, min(known.trained, _SCANNED_TEXTS), dtype=np.int32)
    others = np.concatenate([popular, known.new_items[known.new_items > len(popular)]])
    vectors = known.tables.item_vectors[known.row_of[np.append(item, others)]] - known.centre
    texts = known.search_tables.text_vectors[np.append(item, others)].astype(np.float32)
    likeness = sum(each[1:] @ each[0] for each in map(unit, (vectors, texts)))
    return others[None], np.array(likeness, np.float32)[None]
