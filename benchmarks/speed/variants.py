"""A trained model with another window, or with a catalogue grown to any size."""

from pathlib import Path

import msgspec
import numpy as np
import torch

from benchmarks.speed.rig import bundle_folder, cached_bundle
from engine.config import configure
from engine.model.graphs import new_encoder
from engine.model.items import ItemEmbedding
from engine.model.ranker import Ranker
from engine.runtime.bundle import Bundle
from engine.runtime.export import Network, TrainedModel, write_bundle
from engine.runtime.tables import Tables


def reopened(bundle: Bundle, **overrides: object) -> TrainedModel:
    config, names = configure(bundle.manifest.config, overrides), bundle.vocabulary.names
    search = bundle.tables.search
    network = Network(
        ItemEmbedding(
            *map(torch.from_numpy, (search.content, search.text_vectors)), config.model.width
        ),
        new_encoder(config.model, bundle.manifest.layout),
        Ranker(config, len(names.attributes) + 1, bundle.manifest.layout),
    )
    own = network.state_dict()  # the distance terms of another window keep their first values
    fitting = {n: torch.from_numpy(w) for n, w in bundle.weights.items() if w.shape == own[n].shape}
    network.load_state_dict(own | fitting)
    return TrainedModel(config, bundle.manifest.facts, names, network.eval(), bundle.tables)


def with_window(window: int) -> Path:
    model = reopened(Bundle.load(bundle_folder("ml-1m")), **{"model.window": window})
    return cached_bundle(f"window-{window}", lambda folder: write_bundle(model, folder))


def with_items(count: int) -> Path:
    return cached_bundle(f"items-{count}", lambda folder: write_bundle(_grown(count), folder))


def _grown(count: int) -> TrainedModel:
    """Item n is a noisy, weaker copy of trained item n modulo their number. Its neighbours and
    successors are random copies of that item's."""
    model, random = reopened(Bundle.load(bundle_folder("ml-1m"))), np.random.default_rng(0)
    trained = len(model.names.items)
    parents = np.append(0, np.arange(count) % trained + 1)
    arrays = model.tables.arrays()
    others = ("label_shares", "label_profiles", "label_items", "text_profiles", "text_weights")
    per_label = {name: arrays.pop(name) for name in others}
    arrays = {name: table[parents] for name, table in arrays.items()}
    copies = arrays["item_vectors"][trained + 1 :]
    copies += (
        0.5
        * model.tables.rank.item_vectors.std(0)
        * random.standard_normal(copies.shape, np.float32)
    )
    copies *= random.uniform(0.5, 1, (len(copies), 1)).astype(np.float32)
    for table in (arrays["neighbours"], arrays["successors"]):
        table += (table > 0) * trained * random.integers(0, count // trained, table.shape, np.int32)
    names = msgspec.structs.replace(
        model.names, items=[*model.names.items, *map("copy-{}".format, range(trained, count))]
    )
    facts = msgspec.structs.replace(model.facts, items=count)
    return TrainedModel(model.config, facts, names, model.network, Tables.of(arrays | per_label))
