"""Buffers, the cache and batching on a PyTorch device. TensorRT and PyTorch both run inside it.

A batch is padded to one of a few sizes, crosses the bus once each way as one pinned buffer, and on
a GPU replays that size's CUDA graph.
"""

import math
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from engine.arrays import Array, Floats, Ints, power_of_two
from engine.runtime.backend import Ranked, RankInputs
from engine.runtime.signatures import Signatures, Size, Spec
from engine.runtime.tables import RankTables

_ALIGNMENT = 256  # TensorRT's, for every address
_ONE_CAPTURE = threading.Lock()  # at a time, though a swap loads on a thread of its own


class Executor(Protocol):
    name: str

    def bind(self, graph: str, size: Size, tensors: Mapping[str, Tensor]) -> Callable[[], None]:
        """A function that runs the graph on the current stream. Its outputs are among `tensors`."""


def _bytes(spec: Spec) -> int:
    return -(-math.prod(spec.shape) * np.dtype(spec.dtype).itemsize // _ALIGNMENT) * _ALIGNMENT


def _views(buffer: Tensor, specs: Mapping[str, Spec]) -> tuple[dict[str, Tensor], Tensor]:
    """Tensors one after another in a buffer, and the part of it that they take."""
    views, start = {}, 0
    for name, spec in specs.items():
        typed = buffer[start : start + _bytes(spec)].view(getattr(torch, spec.dtype))
        views[name] = typed[: math.prod(spec.shape)].view(spec.shape)
        start += _bytes(spec)
    return views, buffer[:start]


class _Crossing:
    """One direction of the bus. Every size of every graph uses the same pair of buffers."""

    def __init__(self, largest: Iterable[Mapping[str, Spec]], device: torch.device) -> None:
        size = max(sum(map(_bytes, specs.values())) for specs in largest)
        self.host = torch.zeros(size, dtype=torch.uint8, pin_memory=device.type == "cuda")
        self.device = torch.zeros(size, dtype=torch.uint8, device=device)


class _Bucket(NamedTuple):
    inputs: dict[str, Array]  # in pinned memory
    outputs: dict[str, Array]
    run: Callable[[], None]


class DeviceBackend:
    def __init__(
        self, executor: Executor, signatures: Signatures, tables: RankTables, device: torch.device
    ) -> None:
        self._executor, self._signatures, self._tables = executor, signatures, tables
        self.name = f"{executor.name} on {device.type}"
        self.slots = self._spare_slot = signatures.slots - 1  # padding writes to the last one
        self.users_at_once = signatures.users
        self.prefill_tokens = 32_768 if device.type == "cuda" else 1024
        self._device, self._buckets = device, dict[tuple[str, Size], _Bucket]()
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._graph_memory = torch.cuda.graph_pool_handle() if self._stream else None
        largest = [
            (graph, each.largest)
            for graph in signatures.config.model.graphs
            for each in signatures.profiles(graph)
        ]
        entries = max(
            _bytes(signatures.entries(size)) for graph, size in largest if graph != "rank"
        )
        with self._on_stream():
            self._in = _Crossing((signatures.batch(*each) for each in largest), device)
            self._out = _Crossing((signatures.outputs(*each) for each in largest), device)
            self._entries = torch.zeros(entries, dtype=torch.uint8, device=device)
            self._resident = {
                name: torch.zeros(shape, dtype=getattr(torch, dtype), device=device)
                for name, (shape, dtype) in signatures.resident().items()
            }
        self._cache = self._resident["cache"].view(signatures.config.model.cache_shape(-1))
        self.refresh_items(0)

    def prefill(self, tokens: Ints, positions: Ints, slots: Ints) -> Floats:
        batch = {"tokens": tokens, "positions": positions, "slots": slots}
        return self._run("prefill", batch, tokens.shape[1])[0]

    def step(self, tokens: Ints, positions: Ints, slots: Ints) -> Floats:
        return self._run("step", {"tokens": tokens, "positions": positions, "slots": slots}, 1)[0]

    def rank(self, inputs: RankInputs) -> Ranked:
        count = inputs.candidates.shape[1]
        return Ranked(*(each[:, :count] for each in self._run("rank", inputs._asdict(), count)))

    def copy_slots(self, sources: Ints, targets: Ints) -> None:
        with self._on_stream():
            self._cache[torch.from_numpy(targets)] = self._cache[torch.from_numpy(sources)]

    def refresh_items(self, start: int) -> None:
        with self._on_stream():
            for name, table in self._tables._asdict().items():
                self._resident[name][start:].copy_(torch.from_numpy(table[start:]))

    def _run(self, graph: str, batch: Mapping[str, Array], length: int) -> list[Array]:
        signatures, users = self._signatures, len(next(iter(batch.values())))
        largest = signatures.profiles(graph)[signatures.profile_of(graph, length)].largest
        step = 16 if 16 < length <= 64 else power_of_two(length)
        padded, pieces = min(largest.length, -(-length // step) * step), []
        for start in range(0, users, largest.users):
            count = min(largest.users, users - start)
            bucket = self._bucket(graph, Size(min(largest.users, power_of_two(count)), padded))
            self._fill(
                graph, bucket.inputs, {k: v[start : start + count] for k, v in batch.items()}
            )
            with self._on_stream():
                bucket.run()
            if self._stream:
                self._stream.synchronize()
            pieces.append([output[:count].copy() for output in bucket.outputs.values()])
        return (
            pieces[0] if len(pieces) == 1 else list(map(np.concatenate, zip(*pieces, strict=True)))
        )

    def _fill(self, graph: str, inputs: Mapping[str, Array], batch: Mapping[str, Array]) -> None:
        """Candidates are padded on the right, and tokens on the left at earlier positions."""
        for name, array in batch.items():
            target, region = inputs[name], tuple(map(slice, array.shape))
            if target.shape != array.shape:
                target[:] = self._spare_slot if name == "slots" else 0
            if graph == "prefill" and name != "slots":
                region = np.s_[: len(array), -array.shape[1] :]
            target[region] = array
        if graph == "prefill":
            positions = inputs["positions"]
            positions[:] = positions[:, -1:] + np.arange(1 - positions.shape[1], 1)

    def _bucket(self, graph: str, size: Size) -> _Bucket:
        if (graph, size) not in self._buckets:
            with self._on_stream():
                self._buckets[graph, size] = self._new_bucket(graph, size)
        return self._buckets[graph, size]

    def _new_bucket(self, graph: str, size: Size) -> _Bucket:
        batch, results = self._signatures.batch(graph, size), self._signatures.outputs(graph, size)
        staged, upload = _views(self._in.host, batch)
        inputs, arrived = _views(self._in.device, batch)
        outputs, leaving = _views(self._out.device, results)
        landed, download = _views(self._out.host, results)
        tensors = inputs | outputs | self._resident
        if graph != "rank":
            tensors |= _views(self._entries, {"entries": self._signatures.entries(size)})[0]
        execute, window = self._executor.bind(graph, size, tensors), self._cache.shape[3]

        @torch.no_grad()
        def run() -> None:
            arrived.copy_(upload, non_blocking=True)
            execute()
            if graph != "rank":
                ring = (inputs["positions"][:, -window:] % window).long()
                slots = inputs["slots"].long()[:, None]
                self._cache[slots, :, :, ring] = tensors["entries"].permute(0, 3, 1, 2, 4)
            download.copy_(leaving, non_blocking=True)

        # Libraries allocate in their first run, which a capture does not allow. It is all padding.
        upload.zero_()
        if graph != "rank":
            staged["slots"].fill_(self._spare_slot)
        run()
        arrays = ({name: view.numpy() for name, view in each.items()} for each in (staged, landed))
        return _Bucket(next(arrays), next(arrays), self._captured(run) if self._stream else run)

    def _captured(self, run: Callable[[], None]) -> Callable[[], None]:
        """Not by `torch.cuda.graph`, which would stop the whole device under another model."""
        graph = torch.cuda.CUDAGraph()
        torch.cuda.current_stream().synchronize()
        with _ONE_CAPTURE:
            graph.capture_begin(self._graph_memory, capture_error_mode="thread_local")
            try:
                run()
            finally:
                graph.capture_end()
        return graph.replay

    def _on_stream(self) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self._stream) if self._stream else nullcontext()
