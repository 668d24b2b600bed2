"""Writes a trained model as a bundle."""

from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from torch import Tensor, nn

from engine import features as f
from engine.arrays import Array
from engine.config import Config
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

    def with_facts(self, **facts: object) -> "TrainedModel":
        return replace(self, facts=msgspec.structs.replace(self.facts, **facts))


@torch.no_grad()
def write_bundle(model: TrainedModel, folder: Path) -> Manifest:
    folder.mkdir(parents=True, exist_ok=True)
    network = model.network.cpu().eval()
    probes = _probes(model)
    graphs = serving_graphs(network.encoder, network.ranker)
    examples = _example_inputs(model, probes)
    for name, graph in graphs.items():
        export_graph(name, graph, examples[name], folder / f"{name}.onnx")
    (folder / bundle.WEIGHTS).write_bytes(safetensors.torch.save(network.state_dict()))
    (folder / bundle.TABLES).write_bytes(safetensors.numpy.save(model.tables.arrays()))
    (folder / bundle.PROBES).write_bytes(safetensors.numpy.save(probes))
    (folder / bundle.VOCABULARY).write_bytes(msgspec.json.encode(model.names))
    cells = cluster(model.tables.rank.item_vectors)
    (folder / bundle.INDEX).write_bytes(safetensors.numpy.save({"cells": cells}))

    checksums = {name: bundle.checksum(folder / name) for name in bundle.files_of(model.config)}
    manifest = Manifest(bundle.FORMAT_VERSION, model.config, model.facts, checksums)
    (folder / bundle.MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)))
    return manifest


def _example_inputs(model: TrainedModel, probes: dict[str, Array]) -> dict[str, dict[str, Array]]:
    """Smaller than the probes, so that those catch a size which the trace fixed."""
    tokens, positions = probes["tokens"][1:], probes["positions"][1:]
    first = min(2, tokens.shape[1] - 1)
    items = {"item_vectors": model.tables.rank.item_vectors}
    cache = np.zeros(model.config.model.cache_shape(len(tokens)), model.config.model.cache_dtype)
    return {
        "prefill": {"tokens": tokens[:, first:], "positions": positions[:, first:], **items},
        "step": {
            "tokens": tokens[:, -1:],
            "positions": positions[:, -1:],
            "slots": np.arange(len(tokens), dtype=np.int32),
            "cache": cache.reshape(-1, *cache.shape[2:]),
            **items,
        },
        "rank": {name: probes[name][1:] for name in RankInputs._fields}
        | model.tables.rank._asdict(),
    }


def _probes(model: TrainedModel) -> dict[str, Array]:
    """Random inputs, with the outputs of a fresh pass that uses no cache."""
    config, network = model.config, model.network
    random = np.random.default_rng(0)
    items, length = len(model.tables.rank.item_vectors), config.model.reach() + 1
    limits = (items, f.TOKEN_TYPES, f.GAP_BUCKETS)
    tokens = random.integers(0, limits, (PROBE_USERS, length, 3), np.int32)
    positions = np.tile(np.arange(length, dtype=np.int32), (PROBE_USERS, 1))

    def after(own: Array) -> Array:
        own = own if config.model.is_cached else own[:, -config.model.reach() :]
        items = model.tables.rank.item_vectors[own[..., f.TOKEN_ITEM]]
        lengths = np.full(len(own), own.shape[1])
        return network.encoder.after(*map(torch.from_numpy, (items, own, lengths))).numpy()

    matches = (PROBE_USERS, config.retrieval.candidates, config.gsu.events)
    inputs = RankInputs(
        after(tokens),
        random.integers(0, 50, (PROBE_USERS, f.USER_COUNTS)).astype(np.float32),
        random.integers(
            0, len(model.names.attributes) + 1, (PROBE_USERS, f.MAX_ATTRIBUTES), np.int32
        ),
        random.integers(1, items, matches[:2], np.int32),
        random.integers(0, items, matches, np.int32),
        random.integers(0, np.prod(f.CONTEXT_SHAPE), matches, np.int32),
        random.random(matches, np.float32),
        random.random((*matches[:2], f.SIGNALS), np.float32),
    )._asdict()
    rank = serving_graphs(network.encoder, network.ranker)["rank"]
    scores, _ = rank(**_tensors(inputs | model.tables.rank._asdict()))
    return inputs | {
        "tokens": tokens,
        "positions": positions,
        "prefilled_vectors": after(tokens[:, :-1]),
        "scores": scores.numpy(),
    }


def _tensors(arrays: dict[str, Array]) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}
