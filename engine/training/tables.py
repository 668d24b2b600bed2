"""Counts and computes the tables that the search and the ranker read."""

import numpy as np
import torch

from engine.arrays import Flags, Floats, Ints
from engine.config import Config
from engine.features import TOKEN_ITEM, UNKNOWN
from engine.runtime.export import Network
from engine.runtime.tables import RankTables, Tables
from engine.search.tables import SearchTables
from engine.training.data.dataset import Dataset
from engine.training.data.item_statistics import item_statistics
from engine.training.data.label_profiles import described, fit_profiles
from engine.training.data.labels import TaskExamples
from engine.training.data.neighbours import neighbour_lists
from engine.training.data.repurchases import bought_again

_ITEMS_PER_LABEL = 48
_OF_TAKEN_LATER = 0.25
_HALF_LIFE, _RECENT_SCALE = 0.06, 8  # a share of the log; what makes up for the fading


def search_tables(network: Network, data: Dataset, take_ups: Ints, config: Config) -> SearchTables:
    """An item that is not among the `take_ups` is described by its content, as a new one is."""
    vectors, content = network.items.table().cpu().numpy(), data.catalogue.content
    taken = data.tokens[take_ups, TOKEN_ITEM]
    uses = np.bincount(taken, minlength=data.item_count)
    trained, untrained = np.flatnonzero(uses), np.flatnonzero(uses == 0)[1:]
    by_label, by_text = fit_profiles(data, trained, vectors[trained])
    vectors[untrained] = described(data, by_label, by_text, untrained)
    return SearchTables(
        vectors,
        *neighbour_lists(vectors, trained, config.gsu.neighbours),
        *data.successors(take_ups),
        content,
        data.catalogue.label_shares(taken),
        _most_taken(content * _on_offer(data, uses)[:, None], uses, len(by_label)),
        np.log1p(uses, dtype=np.float32),
        _recent_support(data, take_ups),
        data.texts.vectors,
        *_text_neighbours(data, uses),
    )


def centre_ranker(network: Network, tables: SearchTables) -> None:
    """Centres the ranker on the mean of what users take, which the softmax leaves free."""
    uses = np.expm1(tables.support)
    network.ranker.sequence.centre.copy_(torch.from_numpy(uses / uses.sum() @ tables.item_vectors))


def serving_tables(
    network: Network, data: Dataset, examples: TaskExamples, config: Config
) -> Tables:
    """Counts on the whole log."""
    search = search_tables(network, data, data.take_ups, config)
    centre_ranker(network, search)
    sequence, trained = network.ranker.sequence, np.flatnonzero(search.support)
    with torch.no_grad():
        projected = sequence.project(torch.from_numpy(search.item_vectors).to(sequence.centre))
    esu_vectors: Floats = projected.cpu().numpy() * (search.support > 0)[:, None]
    rank = RankTables(search.item_vectors, esu_vectors, item_statistics(data, examples))
    # The ESU sees nothing of an untrained item but what the GSU says of it.
    rows = [rank.item_vectors[trained], 0 * esu_vectors[trained], rank.item_statistics[trained]]
    profiles, texts = fit_profiles(data, trained, np.hstack(rows)), data.texts
    text_weights = texts.encoder.weights if texts.encoder else np.zeros(0, np.float32)
    durations_ms = data.catalogue.durations_ms.astype(np.int32)
    return Tables(
        search, rank, *profiles, text_weights, texts.digests, durations_ms, bought_again(data)
    )


def _recent_support(data: Dataset, take_ups: Ints) -> Floats:
    """Goes by the order of the events, which a log without times has too."""
    events = data.token_events[take_ups]
    ages = (data.order[events].max() - data.order[events]) / (_HALF_LIFE * len(data.order))
    faded = np.bincount(data.items[events], 0.5**ages, data.item_count)
    return np.log1p(_RECENT_SCALE * faded, dtype=np.float32)


def _on_offer(data: Dataset, uses: Ints) -> Flags:
    """Returns the items that may be proposed for their content.

    Where a catalogue was drawn from the log, an untaken item's record tells that it will be taken.
    Serving will know no such thing, so the ranker must not learn from it.
    """
    has_events = np.bincount(data.items, minlength=data.item_count) > 0
    taken_later, never_taken = np.sum(has_events & (uses == 0)), np.sum(~has_events)
    on_offer: Flags = (uses > 0) | (never_taken > _OF_TAKEN_LATER * taken_later)
    return on_offer


def _text_neighbours(data: Dataset, uses: Ints) -> tuple[Ints, Ints]:
    neighbours = data.texts.neighbours
    return neighbours * _on_offer(data, uses)[neighbours], data.texts.similarities


def _most_taken(content: Ints, uses: Ints, labels: int) -> Ints:
    items, places = np.nonzero(content != UNKNOWN)
    own = content[items, places]
    order = np.lexsort((-uses[items], own))
    items, own = items[order], own[order]
    ranks = np.arange(len(own)) - np.searchsorted(own, own)
    table, kept = np.zeros((labels, _ITEMS_PER_LABEL), np.int32), ranks < _ITEMS_PER_LABEL
    table[own[kept], ranks[kept]] = items[kept]
    return table
