"""Scores from a fresh PyTorch pass over a whole history, in plain Python and without any cache."""

import math
from collections import Counter
from functools import cached_property
from itertools import groupby, pairwise

import torch

from engine.history.amounts import amount_level
from engine.model.graphs import RankGraph
from schemas.event_types import EventType
from tests.engine.own_past_reference import OwnPast


def newest_vector(encoder, items, tokens, situation=()):
    """The default encoder as its description has it, a head and a token at a time."""
    config = encoder.config
    inputs = encoder.input_norm(items) + encoder.types(tokens[:, 1]) + encoder.gaps(tokens[:, 2])
    inputs = inputs + encoder.amounts(tokens[:, 3])
    memory = torch.stack(
        [
            inputs[at] + sum(encoder.mixing[-k] * inputs[at - k] for k in (1, 2, 3) if k <= at)
            for at in range(len(inputs) - 1, -1, -1)[: config.window]
        ]
    )  # by distance
    x = memory[0]
    for block in encoder.blocks:
        normed, attended = block.attention_norm(x), []
        for head in range(config.heads):
            own = slice(head * config.head_width, (head + 1) * config.head_width)
            query = block.query(normed)[own] / math.sqrt(config.head_width)
            keys = block.key(memory)[:, own] + block.distance_vectors[head].T[: len(memory)]
            logits = keys @ query + block.distance_biases[head, 0, : len(memory)]
            attended.append(logits.softmax(0) @ block.value(memory)[:, own])
        x = x + block.attention_out(torch.cat(attended) * block.attention_gate(normed).sigmoid())
        x = x + block.feed_forward(block.feed_forward_norm(x))
    if encoder.situation is None:
        return encoder.output_norm(x)
    scale, shift = encoder.situation.weight[situation].sum(0).chunk(2)
    return encoder.output_norm(x) * (1 + scale) + shift


class FreshPass:
    @torch.no_grad()
    def __init__(self, model, events, attributes):
        """`events` are in their order of arrival."""
        self.model = model
        self.index = {item_id: n for n, item_id in enumerate(model.names.items, 1)}
        self.events = sorted(events, key=lambda event: event.timestamp)
        self.sequence = [event for event in self.events if event.type != EventType.IMPRESSION]
        self.item_ids = [event.item_id for event in self.sequence]
        self.items = [self.index.get(event.item_id, 0) for event in self.sequence]
        self.latest = {item: place for place, item in enumerate(self.items) if item}
        self.take_ups = Counter(item_id for item_id, _ in groupby(self.item_ids))
        known = [
            n for n, pair in enumerate(model.names.attributes, 1) if pair in attributes.items()
        ]
        self.profile = known + [0] * (16 - len(known))

        times = [event.timestamp for event in self.sequence]
        gaps = [0] + [min(31, 1 + int(math.log2(1 + (b - a) / 250))) for a, b in pairwise(times)]
        types, amounts = (
            [int(e.type) for e in self.sequence],
            list(map(self._amount, self.sequence)),
        )
        self.rejected = self._rejected()
        shown = [0 if place in self.rejected else item for place, item in enumerate(self.items)]
        tokens = torch.tensor([[shown, types, gaps, amounts]]).mT
        situation = self._situation(self.sequence[-1])
        self.profile += situation
        self.table = model.network.items.table()
        self.own_past = OwnPast(self.sequence, gaps)
        self.vector = newest_vector(model.network.encoder, self.table[shown], tokens[0], situation)

    def _amount(self, event):
        durations = self.model.tables.durations_ms
        duration_ms = event.duration_ms or int(durations[self.index.get(event.item_id, 0)])
        return amount_level(event.watch_ms, duration_ms, event.value)

    def _rejected(self):
        """The places of each disliked item's tokens, up to its last dislike."""
        last = {e.item_id: n for n, e in enumerate(self.sequence) if e.type == EventType.DISLIKE}
        return {n for n, item_id in enumerate(self.item_ids) if n <= last.get(item_id, -1)}

    def _situation(self, event):
        hours, known = event.timestamp // 3_600_000, self.model.names.situations
        values = {"hour": str(hours % 24), "weekday": str(hours // 24 % 7)}
        pairs = [(field, values[field]) for field in self.model.network.ranker.layout.situations]
        return [1 + known.index(pair) for pair in pairs]

    @cached_property
    def followers(self):
        """For each item that follows a recent one: six sums of shares, and how many list it."""
        tables, sums = self.model.tables.search, {}
        places = range(len(self.items) - 1, -1, -1)[:32]
        visits = [next(own) for _, own in groupby(places, self.item_ids.__getitem__)]
        recent = [self.items[place] for place in visits if place not in self.rejected][:8]
        for ago, item in enumerate(recent):
            for other, shares in zip(
                tables.successors[item].tolist(),
                tables.successor_shares[item].tolist(),
                strict=True,
            ):
                own = sums.setdefault(other, [0.0] * 7)
                own[2 * min(ago, 2)] += 0.7**ago * shares[0]
                own[2 * min(ago, 2) + 1] += 0.7**ago * shares[1]
                own[6] += 0.01
        return sums

    def affinities(self):
        """Of every item that the user may be shown."""
        banned = {0, self.items[-1]}
        for item, event in zip(self.items, self.sequence, strict=True):
            if self.model.facts.exclude_seen or event.type == EventType.DISLIKE:
                banned.add(item)
        ignored = Counter()
        for event in self.events:
            is_shown = event.type == EventType.IMPRESSION
            ignored[event.item_id] = ignored[event.item_id] + 1 if is_shown else 0
        for event in self.events:
            is_today = event.timestamp > self.events[-1].timestamp - 86_400_000
            if is_today and ignored[event.item_id] >= 5:
                banned.add(self.index.get(event.item_id, 0))
        scores = (self.table @ self.vector).tolist()
        return {item: score for item, score in enumerate(scores) if item not in banned}

    @torch.no_grad()
    def scores(self, candidates):
        found = [self.search(candidate) for candidate in candidates]
        columns = [
            self.vector.tolist(),
            self._counts(),
            self.profile,
            candidates,
            *zip(*found, strict=True),
        ]
        tables = self.model.tables.rank
        graph = RankGraph(self.model.network.ranker).eval()
        return graph(
            *(torch.tensor([column]) for column in columns), *map(torch.from_numpy, tables)
        )[0][0]

    def search(self, candidate):
        size, tables = self.model.config.gsu.events, self.model.tables.search
        item_id = self.model.names.items[candidate - 1]
        related = zip(
            tables.neighbours[candidate].tolist(),
            tables.neighbour_similarities[candidate].tolist(),
            strict=True,
        )
        ranked = [(candidate, 0, 1.0), *((item, 1, byte / 255) for item, byte in related)]
        found = [(item, self.latest[item], *rest) for item, *rest in ranked if item in self.latest]
        found = [each for each in found if each[0] == candidate or each[1] not in self.rejected][
            :size
        ]
        near = [(place, similarity) for _, place, relation, similarity in found if relation]
        summary = [
            math.log1p(self.take_ups[item_id]),
            len(found) / size,
            2.0 * max((similarity for _, similarity in near), default=0),
            sum(similarity for _, similarity in near) / 2,
            2.0 * sum(similarity / (len(self.items) - place) for place, similarity in near),
        ]
        summary += [math.log1p(100 * share) for share in self.followers.get(candidate, [0] * 7)]
        summary += self._content_signals(candidate)
        summary += [*self.own_past.signals(item_id), *[0.0] * 15]  # no carts, and no live counts
        support = tables.support.tolist()
        summary += [support[candidate] / 3, 0.0, support[self.items[-1]] / 3]
        summary.append(float(tables.recent_support[candidate]) / 3)
        summary += self._shown_signals(item_id) + self._text_signals(candidate)
        for place in reversed(range(max(0, len(self.items) - 4 * size), len(self.items))):
            is_new = all(self.item_ids[place] != self.item_ids[match[1]] for match in found)
            if len(found) < size and is_new and place not in self.rejected:
                found.append((self.items[place], place, 2, 0.0))
        rows = [
            (item, self._context(place, relation), similarity)
            for item, place, relation, similarity in found
        ]
        return (*zip(*rows, *[(0, 0, 0.0)] * (size - len(rows)), strict=True), summary)

    def _text_signals(self, candidate):
        vectors = self.model.tables.search.text_vectors / 127
        places = [place for place in range(len(self.items)) if place not in self.rejected]
        visits, place = [], len(self.items) - 1
        while len(visits) < 5 and (near := [n for n in places[-400:] if place - 16 < n <= place]):
            visits.append(self.items[near[-1]])
            before = range(near[-1] - 1, max(-1, near[-1] - 17), -1)
            place = next((n for n in before if self.item_ids[n] != self.item_ids[near[-1]]), -1)
        cosines = [2 * float(vectors[candidate] @ vectors[n]) * (n != candidate) for n in visits]
        recent = sum(0.6**ago * cosine for ago, cosine in enumerate(cosines))
        return [sum(cosines[:1]), recent, max([0, *cosines])]

    def _shown_signals(self, item_id):
        last = max(n for n, event in enumerate(self.events) if event.type != EventType.IMPRESSION)
        shown = [event for event in self.events[:last] if event.type == EventType.IMPRESSION]
        minutes = [event.timestamp // 60_000 for event in shown[-512:] if event.item_id == item_id]
        if not minutes:
            return [0.0, 0.0]
        minutes_ago = self.events[last].timestamp // 60_000 - minutes[-1]
        return [math.log1p(len(minutes)), 1 / (1 + math.log1p(minutes_ago) / 4)]

    def _content_signals(self, candidate):
        tables = self.model.tables.search
        recent = [
            set(tables.content[item].tolist())
            for place, item in list(enumerate(self.items))[:-65:-1]
            if place not in self.rejected
        ]
        shares = {
            label: float(tables.label_shares[label])
            for label in tables.content[candidate].tolist()
            if label
        }
        agos = {
            label: [ago for ago, labels in enumerate(recent) if label in labels] for label in shares
        }
        lifts = [
            math.log((len(agos[label]) + 0.3) / (len(recent) * share + 0.3))
            for label, share in shares.items()
        ]
        return [
            sum(lifts) / math.sqrt(len(lifts) or 1),
            max([0, *lifts]),
            math.log1p(
                sum(0.7**ago / (shares[label] + 0.01) for label in shares for ago in agos[label])
            )
            / 3,
            -sum(math.log(shares[label] + 0.01) for label in shares if 0 in agos[label]) / 5,
        ]

    def _context(self, place, relation):
        event = self.sequence[place]
        minutes = self.sequence[-1].timestamp // 60_000 - event.timestamp // 60_000
        age = min(11, (len(self.items) - 1 - place).bit_length())
        return (
            1
            + ((relation * 4 + event.type) * 12 + age) * 4
            + sum(minutes > n for n in (30, 1440, 43_200))
        )

    def _counts(self):
        types = [event.type for event in self.events]
        shown = types[types.index(EventType.IMPRESSION) :] if EventType.IMPRESSION in types else []
        watches = [
            e.watch_ms for e in self.events if e.type == EventType.PLAY and e.watch_ms is not None
        ]
        return [
            *(float(types.count(kind)) for kind in range(5)),
            *(shown.count(kind) for kind in range(3)),
            self.take_ups.total(),
            len(watches),
            sum(math.log1p(watch / 1000) for watch in watches),
            *[0] * 6,  # of the types that the simulator lacks
        ]
