"""Checks and times the CUDA path: `python -m benchmarks.gpu`.

It needs only PyTorch, numpy and msgspec. With the rest of streamrec installed it also runs the real
training, and with TensorRT that back end. Exits with 1 if a check fails.
"""

import argparse
import importlib.util
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

from engine import features as f
from engine.config import Config, TrainingConfig, configure
from engine.model.encoder import Encoder
from engine.model.graphs import serving_graphs
from engine.model.items import ItemEmbedding
from engine.model.ranker import Ranker
from engine.runtime.backend import RankInputs
from engine.runtime.device import DeviceBackend
from engine.runtime.onnx_export import export_graph
from engine.runtime.signatures import Signatures, Size
from engine.runtime.tables import RankTables
from engine.runtime.torch_executor import TorchExecutor
from engine.training.encoder.optimiser import Optimiser

_ITEMS = 3417
_TOLERANCES = {False: 5e-3, True: 3e-2}  # by whether products are in float16
random = np.random.default_rng(0)


def installed(*modules: str) -> bool:
    return all(map(importlib.util.find_spec, modules))


class Model:
    """Random weights, which change nothing about parity or speed."""

    def __init__(self, config: Config, device: torch.device, users: int) -> None:
        self.config, self.device = config, device
        self.parts = torch.nn.ModuleDict(
            {"encoder": Encoder(config.model), "ranker": Ranker(config, 9)}
        )
        for weight in self.parts.parameters():
            weight.data += 0.05 * torch.randn_like(weight)
        self.graphs = serving_graphs(self.parts["encoder"], self.parts["ranker"])
        self.signatures = Signatures(config, _ITEMS, users + 1, users)
        shapes = self.signatures.resident()
        self.tables = RankTables(
            *(
                random.normal(0, 0.2, shapes[name].shape).astype(np.float32)
                for name in RankTables._fields
            )
        )

    def backend(self, name: str, half: bool) -> DeviceBackend:
        if name == "torch":
            weights = {key: each.numpy() for key, each in self.parts.state_dict().items()}
            executor = TorchExecutor(self.config, weights, self.device, half)
        else:
            from engine.runtime.tensorrt_builder import build_plan
            from engine.runtime.tensorrt_executor import TensorRtExecutor

            trt = importlib.import_module("tensorrt")
            plans = {
                each: build_plan(trt, each, self._onnx(each), self.signatures, half)
                for each in self.graphs
            }
            executor = TensorRtExecutor(trt, plans, self.signatures)
        return DeviceBackend(executor, self.signatures, self.tables, self.device)

    def inputs(self, graph: str, size: Size) -> dict[str, np.ndarray]:
        specs = self.signatures.batch(graph, size)
        return {
            name: random.uniform(0, f.TOKEN_TYPES, shape).astype(dtype)
            for name, (shape, dtype) in specs.items()
        }

    def _onnx(self, graph: str) -> bytes:
        cache = np.zeros(self.signatures.resident()["cache"].shape, np.float16)
        inputs = self.inputs(graph, Size(2, 1 if graph == "step" else self.config.model.reach()))
        with TemporaryDirectory() as folder:
            path = Path(folder) / "graph.onnx"
            export_graph(
                graph, self.graphs[graph], inputs | self.tables._asdict() | {"cache": cache}, path
            )
            return path.read_bytes()


def sequences(users: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    tokens = random.integers(
        0, (_ITEMS, f.TOKEN_TYPES, f.GAP_BUCKETS), (users, length, 3), np.int32
    )
    return tokens, np.tile(np.arange(length, dtype=np.int32), (users, 1))


def encode(encoder: Encoder, table: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
    return encoder.afresh(table[tokens[..., f.TOKEN_ITEM]], tokens)


@torch.no_grad()
def worst_error(model: Model, backend: DeviceBackend) -> float:
    """Of a prefill, some steps and the ranker, against a fresh pass on the CPU in float32."""
    tokens, positions = sequences(5, model.config.model.window + 9)
    slots = np.arange(5, dtype=np.int32)
    table, start = torch.from_numpy(model.tables.item_vectors), tokens.shape[1] - 4
    expected = encode(model.parts["encoder"], table, torch.from_numpy(tokens)).numpy()
    pairs = [
        (backend.prefill(tokens[:, :start], positions[:, :start], slots), expected[:, start - 1])
    ]
    for at in range(start, tokens.shape[1]):
        pairs.append(
            (backend.step(tokens[:, at, None], positions[:, at, None], slots), expected[:, at])
        )
    for size in (Size(5, 40), Size(1, 300)):
        inputs = model.inputs("rank", size)
        scores, _ = model.graphs["rank"](*map(torch.from_numpy, [*inputs.values(), *model.tables]))
        pairs.append((backend.rank(RankInputs(**inputs)).scores, scores.numpy()))
    return float(np.max([np.max(np.abs(ours - true) / (1 + np.abs(true))) for ours, true in pairs]))


def seconds(run: Callable[[], object]) -> float:
    times: list[float] = []
    while len(times) < 4 or sum(times[2:]) < 0.3:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return float(np.median(times[2:]))


@torch.no_grad()
def time_steps(model: Model, backend: DeviceBackend, half: bool) -> None:
    """Both from the host's arrays to the host's vectors."""
    encoder, window = Encoder(model.config.model).to(model.device).eval(), model.config.model.window
    table = torch.from_numpy(model.tables.item_vectors).to(model.device)
    for users in (4**power for power in range(7) if 4**power <= backend.users_at_once):
        (tokens, positions), slots = sequences(users, window), np.arange(users, dtype=np.int32)

        def eager(tokens: np.ndarray = tokens) -> None:
            with torch.autocast(model.device.type, torch.float16, half):
                encode(encoder, table, torch.from_numpy(tokens).to(model.device))[:, -1].cpu()

        step = seconds(lambda own=(tokens[:, -1:], positions[:, -1:], slots): backend.step(*own))
        print(
            f"  {users:5} users: {step * 1e3:7.3f} ms, {users / step:10,.0f} steps a second; "
            f"re-encoding {seconds(eager) * 1e3:8.2f} ms"
        )


def learns(config: Config, device: torch.device) -> bool:
    """Whether our model and optimiser learn "the next item is this one's successor" in bfloat16."""
    items = ItemEmbedding(torch.zeros(200, 1, dtype=torch.int32), config.model.width).to(device)
    encoder, losses = Encoder(config.model, 0.1).to(device), []
    optimiser = Optimiser(items, encoder, TrainingConfig())
    for _ in range(40):
        walks = (torch.randint(200, (8, 1), device=device) + torch.arange(17, device=device)) % 200
        tokens = torch.stack([walks, 0 * walks, 0 * walks], -1)[:, :-1]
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
    sizes = (
        {"model.layers": 2, "model.window": 16}
        if on_cpu
        else {"model.layers": 4, "model.window": 200}
    )
    model = Model(
        configure("default", sizes),
        torch.device("cpu" if on_cpu else "cuda"),
        16 if on_cpu else 4096,
    )
    print("the CPU" if on_cpu else torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    passed = []
    for name in (
        ("torch", "tensorrt") if not on_cpu and installed("tensorrt", "onnx") else ("torch",)
    ):
        for half in (True, False):
            error = worst_error(model, backend := model.backend(name, half))
            passed.append(error < _TOLERANCES[half])
            print(f"{backend.name} in float{16 if half else 32}: the worst error is {error:.1e}")
            time_steps(model, backend, half)
    passed.append(learns(model.config, model.device))
    if not on_cpu and installed("numba", "polars", "hnswlib", "safetensors"):
        passed.append(trains())
    sys.exit(0 if all(passed) else "A check failed.")


if __name__ == "__main__":
    main()
