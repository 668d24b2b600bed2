"""Runs the modules that the graphs were exported from."""

import inspect
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from engine.arrays import Array
from engine.model.graphs import new_encoder, serving_graphs
from engine.model.ranker import Ranker
from engine.runtime.signatures import OUTPUTS, Signatures, Size


class TorchExecutor:
    name = "torch"

    def __init__(
        self, signatures: Signatures, weights: Mapping[str, Array], device: torch.device, half: bool
    ) -> None:
        attributes = len(weights["ranker.counts.attributes.weight"])
        config, layout = signatures.config, signatures.layout
        encoder, ranker = new_encoder(config.model, layout), Ranker(config, attributes, layout)
        modules = torch.nn.ModuleDict({"encoder": encoder, "ranker": ranker})
        modules.load_state_dict(
            {name: torch.from_numpy(weights[name]) for name in modules.state_dict()}
        )
        self._graphs = {n: graph.to(device) for n, graph in serving_graphs(encoder, ranker).items()}
        self._device, self._half = device, half

    def bind(self, graph: str, size: Size, tensors: Mapping[str, Tensor]) -> Callable[[], None]:
        module = self._graphs[graph]
        inputs = [tensors[name] for name in inspect.signature(module.forward).parameters]

        def execute() -> None:
            # Cached casts would outlive the CUDA graph that made them.
            with torch.autocast(self._device.type, torch.float16, self._half, cache_enabled=False):
                results = module(*inputs)
            for name, result in zip(OUTPUTS[graph], results, strict=True):
                tensors[name].copy_(result)

        return execute
