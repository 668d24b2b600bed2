"""Goes on from a trained model, at a cost that follows the new events and not the whole log."""

from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np
import torch
from msgspec.structs import replace

from engine.arrays import Flags, Ints
from engine.config import Config
from engine.log import Log
from engine.runtime.bundle import Bundle, Facts
from engine.runtime.export import Network, TrainedModel
from engine.training.adaptation import adapted
from engine.training.data.dataset import Dataset
from engine.training.data.holdout import rows_of_random_users
from engine.training.data.labels import TaskExamples, task_examples
from engine.training.encoder.steps import EncoderSteps, Pace
from engine.training.encoder.windows import Spans, learnable_spans, random_windows, tails
from engine.training.pipeline import dataset, finished_model, new_network
from engine.training.progress import Progress, silent
from engine.training.ranker.stage import RankerFacts, RankerStage, reads_live_counts

_MIN_BATCHES = 10  # of old events in an epoch, so that a few new ones cannot pull the model far
_MIN_RANKER_EXAMPLES = 500
_WARM_UP = 0.1


class UnlikeParentError(Exception):
    """The model's shape or the kind of log has changed, so the old weights do not fit."""


def warm_start(
    parent: Bundle,
    log: Log,
    known: Flags,
    requested: Config,
    now_ms: int,
    progress: Progress = silent,
    final: bool = False,
) -> TrainedModel:
    """`known` marks the log's rows that the parent has learned. A `final` fit leaves the ranker."""
    if _shape(requested) != _shape(parent.manifest.config):
        raise UnlikeParentError("the model has another shape")
    progress("Preparing examples", 0)
    data, facts = dataset(log, requested, parent), parent.manifest.facts
    if replace(data.layout, situation_values=0) != replace(
        parent.manifest.layout, situation_values=0
    ):
        if not final:
            raise UnlikeParentError("the log has other event types or contexts")
        data = data.with_layout(parent.manifest.layout, parent.vocabulary.names)
    if (data.texts.encoder and data.texts.encoder.source) != facts.text:
        raise UnlikeParentError("the items have another kind of text")
    config = adapted(requested, data)
    now_ms = min(now_ms, int(data.times.max()))
    examples = task_examples(data, config.training.attribution_ms, now_ms, config.training.seed)
    kind = (examples.given, examples.tasks, data.exclude_seen, reads_live_counts(data, config))
    if not final and kind != (
        facts.scores_given,
        facts.tasks,
        facts.exclude_seen,
        facts.live_counts,
    ):
        raise UnlikeParentError("the log has other kinds of labels")
    network = new_network(data, config)
    _inherit(network, parent, data)
    cuts = data.cuts_after_last(known[data.arrivals])
    progress("Preparing examples", 1)
    # The ranker goes first, while the new events are still unseen by the encoder.
    stage = RankerStage(network, data, cuts, _briefly(config), progress)
    measured = {} if final else _refit_ranker(stage, examples, facts)
    _fit_encoder(network, data, cuts, config, progress)
    ranker = RankerFacts(facts.sources, facts.live_counts, facts.metrics | measured)
    model = finished_model(network, data, examples, config, ranker)
    return model.with_facts(
        requested=requested,
        scores_given=facts.scores_given,
        tasks=facts.tasks,
        exclude_seen=facts.exclude_seen,
    )


def _shape(config: Config) -> object:
    ranker = config.ranker
    return (
        config.model,
        config.gsu,
        config.text,
        config.retrieval.counted,
        ranker.width,
        ranker.heads,
        ranker.layers,
    )


def _inherit(network: Network, parent: Bundle, data: Dataset) -> None:
    """Rows follow their names. A new item starts as the mean of rare ones, plus its content."""
    weights = {name: torch.from_numpy(array) for name, array in parent.weights.items()}
    old, new = parent.vocabulary.names, data.names
    own = network.state_dict()
    tables: list[tuple[str, Sequence[Hashable], Sequence[Hashable]]] = [
        ("items.ids.weight", old.items, new.items),
        ("items.labels.weight", old.labels, new.labels),
        ("ranker.counts.attributes.weight", old.attributes, new.attributes),
        *((name, old.situations, new.situations) for name in own if ".situation." in name),
    ]
    for name, before, after in tables:
        rows = torch.from_numpy(_old_rows(before, after)[: len(own[name])])
        learned = weights[name]
        start = learned[-max(1, len(learned) // 10) :].mean(0) if before is old.items else 0
        inherited = (rows >= 0) & (rows < len(learned))
        weights[name] = torch.where(inherited[:, None], learned[rows * inherited], start)
    network.load_state_dict(weights | {"items.content": own["items.content"]})


def _old_rows(before: Sequence[Hashable], after: Sequence[Hashable]) -> Ints:
    row_of = {name: row for row, name in enumerate(before, 1)}
    return np.array([0, *(row_of.get(name, -1) for name in after)])


def _briefly(config: Config) -> Config:
    examples = max(1, config.warm_start.ranker_examples // 2)
    return replace(config, ranker=replace(config.ranker, max_epochs=2, max_examples=examples))


def _refit_ranker(stage: RankerStage, examples: TaskExamples, parent: Facts) -> dict[str, float]:
    data, cuts, config = stage.data, stage.cuts, stage.config
    limit, random = config.warm_start.ranker_examples, np.random.default_rng(config.training.seed)
    new = data.predictable[
        data.token_events[data.predictable] >= cuts[data.token_users[data.predictable]]
    ]
    learned = examples.take(examples.until >= cuts[examples.users])
    if min(len(new), len(learned), limit) < _MIN_RANKER_EXAMPLES:
        return {}
    learned = learned.take(rows_of_random_users(learned.users, limit, random))
    return stage.fit(examples, learned, parent.sources).metrics


def _fit_encoder(
    network: Network, data: Dataset, cuts: Ints, config: Config, progress: Progress
) -> None:
    """On the new events, among windows of old ones that keep it from forgetting those."""
    warm, window, ends = config.warm_start, config.model.window, data.token_starts[1:]
    steps = EncoderSteps(network.items, network.encoder, data, config)
    everything = learnable_spans(data, ends)
    new = tails(data, everything, np.searchsorted(data.token_events, cuts), window)
    replayed = max(warm.replay * new.tokens, _MIN_BATCHES * (config.training.batch_tokens or 0))

    def pace(epoch: int, part: float) -> Pace:
        done = (epoch + part) / warm.epochs
        progress("Learning the new events", done)
        rate = min((done + 0.01) / _WARM_UP, (1 - done) / (1 - _WARM_UP))
        return Pace(warm.rate * rate, config.scheduled_sampling.rate)

    for epoch in range(warm.epochs):
        random = np.random.default_rng([config.training.seed, len(data.items), epoch])
        old = random_windows(everything, window, random)
        drawn = random.random(len(old.starts)) < replayed / old.tokens
        spans = Spans(*(np.append(own, other[drawn]) for own, other in zip(new, old, strict=True)))
        steps.epoch(spans, ends, random, partial(pace, epoch))
    progress("Learning the new events", 1)
