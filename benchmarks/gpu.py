"""Checks and times the CUDA path: `python -m benchmarks.gpu`.

It needs only PyTorch, numpy, numba and msgspec. With the rest of streamrec installed it also runs
the real training, and with TensorRT that back end. Exits with 1 if a check fails.
"""

import argparse
import gc
import importlib.util
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from engine import features as f
from engine.config import Config, TrainingConfig, configure
from engine.model.encoder import Encoder
from engine.model.graphs import new_encoder, serving_graphs
from engine.model.items import ItemEmbedding
from engine.model.ranker import Ranker
from engine.runtime.backend import RankInputs
from engine.runtime.device import DeviceBackend
from engine.runtime.onnx_export import export_graph
from engine.runtime.signatures import Signatures, Size
from engine.runtime.tables import RankTables
from engine.runtime.torch_executor import TorchExecutor
from engine.training.encoder.optimiser import Optimiser

_ITEMS, _CANDIDATES, _TOP = 3417, 40, 128
_TOLERANCES = {False: 5e-3, True: 3e-2}  # by whether products are in float16
_SWAPS = 12
random = np.random.default_rng(0)


def installed(*modules: str) -> bool:
    return all(map(importlib.util.find_spec, modules))


class Model:
    """Random weights, which change nothing about parity or speed."""

    def __init__(self, config: Config, device: torch.device, users: int, items: int) -> None:
        self.config, self.device = config, device
        self.parts = torch.nn.ModuleDict(
            {"encoder": new_encoder(config.model), "ranker": Ranker(config, 9)}
        )
        for weight in self.parts.parameters():
            weight.data += 0.05 * torch.randn_like(weight)
        self.graphs = serving_graphs(self.parts["encoder"], self.parts["ranker"])
        self.signatures = Signatures(config, f.LAYOUT, items, users)
        shapes = self.signatures.resident()
        self.tables = RankTables(
            *(0.2 * random.standard_normal(shapes[e].shape, np.float32) for e in RankTables._fields)
        )
        table = self.parts["encoder"].serving_table(torch.from_numpy(self.tables.item_vectors))
        self.input_vectors = table.detach().numpy()
        self._plan = cache(self._build_plan)

    def backend(self, name: str, half: bool) -> DeviceBackend:
        if name == "torch":
            weights = {key: each.numpy() for key, each in self.parts.state_dict().items()}
            executor = TorchExecutor(self.signatures, weights, self.device, half)
        else:
            from engine.runtime.tensorrt_executor import TensorRtExecutor

            plans = {graph: self._plan(graph, half) for graph in self.graphs}
            executor = TensorRtExecutor(importlib.import_module("tensorrt"), plans, self.signatures)
        return DeviceBackend(
            executor, self.signatures, self.input_vectors, self.tables, self.device
        )

    def inputs(self, graph: str, size: Size) -> dict[str, np.ndarray]:
        specs = self.signatures.batch(graph, size)
        return {
            name: random.uniform(0, len(f.LAYOUT.token_types), shape).astype(dtype)
            for name, (shape, dtype) in specs.items()
        }

    def _build_plan(self, graph: str, half: bool) -> bytes:
        from engine.runtime.tensorrt_builder import build_plan

        inputs = self.inputs(graph, Size(2, self.config.model.reach())) | self.tables._asdict()
        with TemporaryDirectory() as folder:
            path = Path(folder) / "graph.onnx"
            examples = inputs | {"input_vectors": self.input_vectors}
            export_graph(graph, self.graphs[graph], self.config.model, examples, path)
            trt = importlib.import_module("tensorrt")
            return build_plan(trt, graph, path.read_bytes(), self.signatures, half)


def sequences(users: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    limits = (_ITEMS, *f.LAYOUT.token_limits)
    tokens = random.integers(0, limits, (users, length, len(limits)), np.int32)
    return tokens, np.tile(np.arange(length, dtype=np.int32), (users, 1))


def encode(encoder: Encoder, table: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    return encoder.afresh(table[tokens[..., f.TOKEN_ITEM]], tokens)


@torch.no_grad()
def worst_error(model: Model, backend: DeviceBackend) -> float:
    """Of the encoder, the search and the ranker, against training's pass on the CPU in float32."""
    reach, table = model.config.model.reach(), torch.from_numpy(model.tables.item_vectors)
    tokens, positions = sequences(5, reach)
    expected = encode(model.parts["encoder"], table, torch.from_numpy(tokens)).numpy()
    pairs = []
    for length in (reach, reach // 2, 1):
        padded = np.pad(tokens[:, :length], [(0, 0), (reach - length, 0), (0, 0)])
        pairs.append((backend.encode(padded, positions - reach + length), expected[:, length - 1]))
    vectors = expected[:, -1].copy()
    items, _ = backend.top_items(vectors, _TOP)
    scores = vectors @ model.tables.item_vectors.T
    pairs.append((np.take_along_axis(scores, items, 1), -np.sort(-scores)[:, :_TOP]))
    for size in (Size(5, _CANDIDATES), Size(1, 300)):
        inputs = model.inputs("rank", size)
        scores, _ = model.graphs["rank"](*map(torch.from_numpy, [*inputs.values(), *model.tables]))
        pairs.append((backend.rank(RankInputs(**inputs)).scores, scores.numpy()))
    return float(np.max([np.max(np.abs(ours - true) / (1 + np.abs(true))) for ours, true in pairs]))


def milliseconds(run: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 4 or sum(times[2:]) < 0.1:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return 1000 * float(np.median(times[2:]))


def time_stages(model: Model, backend: DeviceBackend) -> None:
    """Each from the host's arrays to the host's arrays."""
    for users in (each for each in (1, 16, 128, 1024) if each <= backend.users_at_once):
        tokens = sequences(users, model.config.model.reach())
        inputs = RankInputs(**model.inputs("rank", Size(users, _CANDIDATES)))
        stages = {
            "encoder": partial(backend.encode, *tokens),
            "search": partial(backend.top_items, inputs.user_vectors, _TOP),
            "ranker": partial(backend.rank, inputs),
        }
        times = ", ".join(f"{name} {milliseconds(run):.3f}" for name, run in stages.items())
        print(f"  {users:5} users, in ms: {times}")


def swaps_keep_memory_flat(model: Model, name: str) -> bool:
    """Each new back end opens while the one before is still in use, as in a worker."""
    used = []
    for _ in range(_SWAPS):
        backend = model.backend(name, True)
        worst_error(model, backend)
        gc.collect()
        free, total = torch.cuda.mem_get_info()
        used.append((total - free) >> 20)
    print(f"{name}: the GPU's MiB in use after each of {_SWAPS} swaps: {used}")
    return max(used[-4:]) <= max(used[2:6]) + 16


def learns(config: Config, device: torch.device) -> bool:
    """Whether our model and optimiser learn "the next item is this one's successor" in bfloat16."""
    content, text = torch.zeros(200, 1, dtype=torch.int32), torch.zeros(200, 0, dtype=torch.int8)
    items = ItemEmbedding(content, text, config.model.width).to(device)
    encoder, losses = new_encoder(config.model, dropout=0.1).to(device), []
    optimiser = Optimiser(items, encoder, TrainingConfig())
    for _ in range(40):
        walks = (torch.randint(200, (8, 1), device=device) + torch.arange(17, device=device)) % 200
        tokens = torch.stack([walks, *[0 * walks] * len(f.LAYOUT.token_limits)], -1)[:, :-1]
        table = items(torch.arange(200, device=device))
        with torch.autocast(device.type, torch.bfloat16):
            logits = encode(encoder, table, tokens) @ table.T
        loss = torch.nn.functional.cross_entropy(
            logits.float().flatten(0, 1), walks[:, 1:].flatten()
        )
        loss.backward()
        optimiser.step(1)
        losses.append(loss.item())
    print(f"training in mixed precision: the loss went from {losses[0]:.2f} to {losses[-1]:.2f}")
    return losses[-1] < losses[0] / 2


def trains() -> bool:
    from engine.simulator import Population, simulate
    from engine.training.pipeline import train

    log, config = simulate(Population(users=500, items=300, steps=30)), configure("quick", {})
    metrics = train(log, config, 2**62).facts.metrics
    print(f"the whole training: {metrics}")
    return metrics["hit_rate@10"] > 0.2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true", help="try the script out, on a small model")
    on_cpu = parser.parse_args().cpu
    if not (on_cpu or torch.cuda.is_available()):
        sys.exit("PyTorch finds no GPU.")
    torch.manual_seed(0)
    device, users = torch.device("cpu" if on_cpu else "cuda"), 16 if on_cpu else 1024
    config = configure("default", {"model.layers": 4, "model.window": 16 if on_cpu else 200})
    model = Model(config, device, users, _ITEMS)
    print("the CPU" if on_cpu else torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    passed = []
    has_tensorrt = not on_cpu and installed("tensorrt", "onnx")
    for name in ("torch", "tensorrt") if has_tensorrt else ("torch",):
        for half in (True, False):
            error = worst_error(model, backend := model.backend(name, half))
            passed.append(error < _TOLERANCES[half])
            print(f"{backend.name} in float{16 if half else 32}: the worst error is {error:.1e}")
            time_stages(model, backend)
        if not on_cpu:
            passed.append(swaps_keep_memory_flat(model, name))
    if not on_cpu:
        large = Model(config, device, users, 1_000_000)
        error = worst_error(large, backend := large.backend("torch", True))
        passed.append(error < _TOLERANCES[True])
        print(f"a million items: the worst error is {error:.1e}")
        time_stages(large, backend)
    passed.append(learns(config, device))
    if not on_cpu and installed("polars", "hnswlib", "safetensors"):
        passed.append(trains())
    sys.exit(0 if all(passed) else "A check failed.")


if __name__ == "__main__":
    main()
