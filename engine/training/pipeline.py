"""Training from start to end."""

from pathlib import Path

import torch

from engine.config import Config
from engine.log import Log
from engine.model.graphs import new_encoder
from engine.model.items import ItemEmbedding
from engine.model.ranker import Ranker
from engine.runtime.bundle import Bundle, Facts
from engine.runtime.export import Network, TrainedModel
from engine.training.adaptation import adapted
from engine.training.data.dataset import Dataset
from engine.training.data.holdout import hold_out
from engine.training.data.labels import TaskExamples, task_examples
from engine.training.data.selection import training_dataset
from engine.training.encoder.checkpoint import Checkpoint
from engine.training.encoder.fit import EncoderFit
from engine.training.progress import Progress, silent
from engine.training.ranker.stage import RankerFacts, RankerStage
from engine.training.tables import serving_tables
from schemas.errors import StreamrecError

MIN_TRANSITIONS = 100
_DENSE_UPDATES_UP_TO = 50_000  # items


class TooLittleDataError(StreamrecError):
    def __init__(self, transitions: int) -> None:
        super().__init__(
            f"too little data to train: it takes at least {MIN_TRANSITIONS} steps by a user from "
            f"one item to another (by positive events, such as clicks), and there are {transitions}"
        )


def train(
    log: Log,
    config: Config,
    now_ms: int,
    progress: Progress = silent,
    checkpoint: Path | None = None,
) -> TrainedModel:
    """With a `checkpoint` file of the same config and log, it goes on from there."""
    progress("Preparing examples", 0)
    data = dataset(log, config)
    requested, config = config, adapted(config, data)
    seed, newest_ms = config.training.seed, int(data.times.max())
    examples = task_examples(data, config.training.attribution_ms, min(now_ms, newest_ms), seed)
    cuts = hold_out(data, examples, config.ranker.max_examples, seed)
    network = new_network(data, config)
    encoder_fit = EncoderFit(network.items, network.encoder, data, cuts, config)
    progress("Preparing examples", 1)

    encoder_fit.fit(
        progress,
        Checkpoint(
            checkpoint, config, data.tokens, cuts, data.catalogue.content, data.texts.vectors
        ),
    )
    ranker = RankerStage(network, data, cuts, config, progress).fit(examples, examples)
    encoder_fit.fit_newest(progress)
    ranker = ranker._replace(metrics={"epochs": encoder_fit.epochs} | ranker.metrics)
    return finished_model(network, data, examples, config, ranker).with_facts(requested=requested)


def finished_model(
    network: Network, data: Dataset, examples: TaskExamples, config: Config, ranker: RankerFacts
) -> TrainedModel:
    """With the tables that serving needs, counted on the whole log."""
    encoder = data.texts.encoder
    facts = Facts(
        events=len(data.items),
        users=data.user_count,
        items=data.item_count - 1,
        newest_timestamp=int(data.times.max()),
        repeat_share=round(data.repeat_share, 4),
        exclude_seen=data.exclude_seen,
        scores_given=examples.given,
        tasks=examples.tasks,
        requested=config,
        text=encoder.source if encoder else None,
        items_with_text=int(data.texts.vectors.any(1).sum()),
        **ranker._asdict(),
    )
    tables = serving_tables(network, data, examples, config)
    files = encoder.model.files if encoder and encoder.model else {}
    return TrainedModel(config, facts, data.names, network, tables, files)


def dataset(log: Log, config: Config, parent: Bundle | None = None) -> Dataset:
    if log.events.is_empty():
        raise TooLittleDataError(0)
    data = training_dataset(log, config.text, parent)
    if len(data.predictable) < MIN_TRANSITIONS:
        raise TooLittleDataError(len(data.predictable))
    return data


def new_network(data: Dataset, config: Config) -> Network:
    torch.manual_seed(config.training.seed)
    sparse = data.item_count > max(_DENSE_UPDATES_UP_TO, config.training.full_softmax_up_to)
    content, text = map(torch.from_numpy, (data.catalogue.content, data.texts.vectors))
    network = Network(
        ItemEmbedding(content, text, config.model.width, sparse),
        new_encoder(
            config.model, data.layout, config.training.dropout or 0, config.training.checkpointing
        ),
        Ranker(config, len(data.names.attributes) + 1, data.layout),
    )
    return network.to("cuda" if torch.cuda.is_available() else "cpu")
