"""Writes a trained model as a bundle."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from torch import Tensor, nn

from engine import features as f
from engine.arrays import Array
from engine.config import Config, ModelConfig
from engine.model.encoder import Encoder
from engine.model.graphs import serving_graphs
from engine.model.items import ItemEmbedding
from engine.model.ranker import Ranker
from engine.runtime import bundle
from engine.runtime.backend import RankInputs
from engine.runtime.bundle import Facts, Manifest
from engine.runtime.onnx_export import export_graph
from engine.runtime.probes import PROBE_USERS
from engine.runtime.tables import Tables
from engine.search.index import cluster
from engine.vocabulary import Names


class Network(nn.Module):
    """Every weight of a model."""

    def __init__(self, items: ItemEmbedding, encoder: Encoder, ranker: Ranker) -> None:
        super().__init__()
        self.items, self.encoder, self.ranker = items, encoder, ranker


@dataclass(frozen=True)
class TrainedModel:
    config: Config
    facts: Facts
    names: Names
    network: Network
    tables: Tables
    text_files: Mapping[str, bytes] = field(default_factory=dict)  # of a sentence model

    def with_facts(self, **facts: object) -> TrainedModel:
        return replace(self, facts=msgspec.structs.replace(self.facts, **facts))


@torch.no_grad()
def write_bundle(model: TrainedModel, folder: Path) -> Manifest:
    folder.mkdir(parents=True, exist_ok=True)
    network, tables = model.network.cpu().eval(), model.tables.arrays()
    manifest = Manifest(bundle.FORMAT_VERSION, model.config, model.facts, {}, network.ranker.layout)
    item_vectors = torch.from_numpy(tables["item_vectors"])
    input_vectors = network.encoder.serving_table(item_vectors)
    if input_vectors is not item_vectors:
        tables["input_vectors"] = input_vectors.numpy()

    probes = _probes(model)
    examples = _smaller(probes, model.config.model) | tables
    for name, graph in serving_graphs(network.encoder, network.ranker).items():
        inputs = examples | {"input_vectors": input_vectors.numpy()}
        export_graph(name, graph, model.config.model, inputs, folder / manifest.graph_files[name])
    (folder / bundle.WEIGHTS).write_bytes(safetensors.torch.save(network.state_dict()))
    (folder / bundle.TABLES).write_bytes(safetensors.numpy.save(tables))
    (folder / bundle.PROBES).write_bytes(safetensors.numpy.save(probes))
    (folder / bundle.VOCABULARY).write_bytes(msgspec.json.encode(model.names))
    for name, content in model.text_files.items():
        (folder / name).write_bytes(content)
    cells = cluster(model.tables.rank.item_vectors)
    (folder / bundle.INDEX).write_bytes(safetensors.numpy.save({"cells": cells}))

    manifest.checksums = {name: bundle.checksum(folder / name) for name in manifest.files}
    (folder / bundle.MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)))
    return manifest


def _smaller(probes: dict[str, Array], config: ModelConfig) -> dict[str, Array]:
    """Returns inputs to trace with, so that the probes catch a size which the trace fixed."""
    examples = {name: array[1:] for name, array in probes.items()}
    length = max(config.shortest_input, min(2, config.reach()), config.reach() - 1)
    return examples | {name: examples[name][:, -length:] for name in ("tokens", "positions")}


def _probes(model: TrainedModel) -> dict[str, Array]:
    """Returns random inputs, with the outputs of the pass that training uses."""
    config, network, layout = model.config, model.network, model.network.ranker.layout
    random, item_vectors = np.random.default_rng(0), model.tables.rank.item_vectors
    items, length = len(item_vectors), config.model.reach()
    limits = (items, *layout.token_limits)
    tokens = random.integers(0, limits, (PROBE_USERS, length, len(limits)), np.int32)
    positions = np.tile(np.arange(length, dtype=np.int32), (PROBE_USERS, 1))
    sequences = (item_vectors[tokens[..., f.TOKEN_ITEM]], tokens, np.full(PROBE_USERS, length))
    vectors = network.encoder.after(*map(torch.from_numpy, sequences)).numpy()

    matches = (PROBE_USERS, config.retrieval.candidates, config.gsu.events)
    shape = (PROBE_USERS, f.MAX_ATTRIBUTES)
    attributes = random.integers(0, len(model.names.attributes) + 1, shape, np.int32)
    inputs = RankInputs(
        vectors.copy(),
        random.integers(0, 50, (PROBE_USERS, len(layout.counts))).astype(np.float32),
        np.hstack([attributes, tokens[:, -1, layout.first_situation_column :]]),
        random.integers(1, items, matches[:2], np.int32),
        random.integers(0, items, matches, np.int32),
        random.integers(0, np.prod(layout.context_shape), matches, np.int32),
        random.random(matches, np.float32),
        random.random((*matches[:2], len(layout.signals)), np.float32),
    )._asdict()
    rank = serving_graphs(network.encoder, network.ranker)["rank"]
    scores, _ = rank(**_tensors(inputs | model.tables.rank._asdict()))
    outputs = {"vectors": vectors, "scores": scores.numpy()}
    return inputs | {"tokens": tokens, "positions": positions} | outputs


def _tensors(arrays: dict[str, Array]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
