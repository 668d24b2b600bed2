import inspect
import warnings
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import nn

from engine.arrays import Array
from engine.config import ModelConfig
from engine.runtime.signatures import OUTPUTS, RESIDENT

OPSET = 18


def export_graph(
    graph: str, module: nn.Module, config: ModelConfig, examples: Mapping[str, Array], path: Path
) -> None:
    """`examples` has at least the module's arguments."""
    names = list(inspect.signature(module.forward).parameters)
    axes = {name: _dynamic_axes(name, config) for name in [*names, *OUTPUTS[graph]]}
    with warnings.catch_warnings():
        # The tracing exporter is deprecated, but needs under a second where the other needs 50.
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.filterwarnings("ignore", "Constant folding")  # which ONNX Runtime does later
        torch.onnx.export(
            module,
            tuple(torch.from_numpy(examples[name]) for name in names),
            path,
            input_names=names,
            output_names=OUTPUTS[graph],
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )


def _dynamic_axes(name: str, config: ModelConfig) -> dict[int, str]:
    if name in RESIDENT:
        return {0: "items"}
    if name.startswith("match_") or name in ("candidates", "signals", *OUTPUTS["rank"]):
        return {0: "users", 1: "candidates"}
    if name in ("tokens", "positions") and config.shortest_input < config.reach():
        return {0: "users", 1: "tokens"}
    return {0: "users"}
