"""Scores the items that a caller names."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from engine.arrays import Floats, Ints
from engine.features import UNKNOWN
from engine.history.history import History
from engine.rules.list_rules import Barred, ListRules
from engine.serving.model import ServedModel
from engine.serving.model_lists import Batch
from engine.serving.reasons import add_reasons
from schemas.recommendation import ScoredItem, TaskScores

_SCORED_AT_ONCE = 4096
_USUAL_LENGTH = 20


def task_scores(
    model: ServedModel, history: History, item_ids: Sequence[str]
) -> Iterator[TaskScores]:
    users = model.users([history])
    for start in range(0, len(item_ids), _SCORED_AT_ONCE):
        chunk = item_ids[start : start + _SCORED_AT_ONCE]
        items = model.items.numbers.find(chunk)
        scores = model.rank(users, model.search.describe(users.states, items[None])).scores
        scored = model.heads.task_scores(history.user_id, chunk, scores)
        for place in np.flatnonzero(items == UNKNOWN).tolist():
            scored[place].unknown = True
        yield from scored


def ranked_items(
    model: ServedModel, history: History, items: Ints, rules: ListRules, barred: Barred
) -> list[ScoredItem]:
    """Returns some distinct, known items in the order of the scores that a list would give them."""
    batch = Batch.encoded(model, [history])
    of_usual_length = replace(rules, ask=replace(rules.ask, k=min(rules.ask.k, _USUAL_LENGTH)))
    usual = batch.scored(of_usual_length, model.rules.scope([history], rules, barred))
    best = int(usual.scores[0, :, 0].argmax())
    found = model.search.describe(
        batch.users.states, np.append(items, usual.found.candidates[0, best])[None]
    )
    scores, attention = model.rank(batch.users, found)
    scores = _on_the_lists_scale(scores, float(usual.scores[0, best, 0]))
    logs = batch.log_scores(rules, items[None], scores)
    order = np.argsort(-logs[0], kind="stable")
    item_ids = model.items.numbers.item_ids
    (ranked,) = model.heads.scored_items(
        item_ids[items[None, order]],
        np.exp(logs[:, order]),
        scores[:, order],
        np.array([len(order)]),
    )
    if rules.ask.reasons:
        add_reasons(ranked, history, item_ids[found.match_items[0, order]], attention[0, order])
    return ranked


def _on_the_lists_scale(scores: Floats, usual_next: float) -> Floats:
    """Takes the given items' scores, followed by those of the list's best candidate.

    `next` is a softmax over whichever items are scored together. Their ratios do not depend on the
    others, so one item that both sets have is enough to carry the list's scale over.
    """
    scaled = scores[:, :-1].copy()
    if usual_next and scores[0, -1, 0]:
        scaled[..., 0] = np.minimum(1, scaled[..., 0] * (usual_next / scores[0, -1, 0]))
    return scaled
