"""Buffers, batching and the candidate search on a device. TensorRT and PyTorch run inside it.

A batch is padded to one of a few sizes, crosses the bus once each way as one pinned buffer, and on
a GPU replays that size's CUDA graph.
"""

import math
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from engine.arrays import Array, Floats, Ints, power_of_two
from engine.runtime.backend import Ranked, RankInputs, joined
from engine.runtime.signatures import OUTPUTS, Signatures, Size, Spec
from engine.runtime.tables import RankTables
from engine.search.retrieval import TopItems

_ALIGNMENT = 256  # TensorRT's, for every address
_ONE_CAPTURE = threading.Lock()  # at a time, though a swap loads on a thread of its own
_SCORES_AT_ONCE = 1 << 28  # of a candidate search
# PyTorch keeps freed memory, and cuBLAS a workspace, for each stream. So a new model takes over
# the stream of one that is gone. Two live ones cannot share one, since one may be capturing.
_idle_streams: list[torch.cuda.Stream] = []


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
        self,
        executor: Executor,
        signatures: Signatures,
        input_vectors: Floats,
        tables: RankTables,
        device: torch.device,
    ) -> None:
        """`input_vectors` has a row for each trained item, and the tables more for new ones."""
        self._executor, self._signatures, self._tables = executor, signatures, tables
        self.name, self.users_at_once = f"{executor.name} on {device.type}", signatures.users
        self._device, self._trained = device, len(input_vectors)
        self._buckets: dict[tuple[str, Size], _Bucket] = {}
        self._stream = self._graph_memory = None
        if device.type == "cuda":
            torch.cuda.empty_cache()  # which frees the CUDA graphs' memory of models that are gone
            self._stream = _idle_streams.pop() if _idle_streams else torch.cuda.Stream(device)
            weakref.finalize(self, _idle_streams.append, self._stream)
            self._graph_memory = torch.cuda.graph_pool_handle()
        largest = [(graph, e.largest) for graph in OUTPUTS for e in signatures.profiles(graph)]
        with self._on_stream():
            self._in = _Crossing((signatures.batch(*each) for each in largest), device)
            self._out = _Crossing((signatures.outputs(*each) for each in largest), device)
            self._resident = {
                name: torch.zeros(shape, dtype=getattr(torch, dtype), device=device)
                for name, (shape, dtype) in signatures.resident().items()
            }
            self._resident["input_vectors"][: self._trained] = torch.from_numpy(input_vectors)
        self.refresh_items(0)

    @property
    def top_items(self) -> TopItems:
        return self._top_items

    def encode(self, tokens: Ints, positions: Ints) -> Floats:
        return self._run("encode", {"tokens": tokens, "positions": positions}, tokens.shape[1])[0]

    def rank(self, inputs: RankInputs) -> Ranked:
        count = inputs.candidates.shape[1]
        return Ranked(*(each[:, :count] for each in self._run("rank", inputs._asdict(), count)))

    def refresh_items(self, start: int) -> None:
        with self._on_stream():
            for name, table in self._tables._asdict().items():
                self._resident[name][start:].copy_(torch.from_numpy(table[start:]))

    def _top_items(self, vectors: Floats, count: int) -> tuple[Ints, Floats]:
        """Scores every trained item, in float32."""
        items, pieces = self._resident["item_vectors"][: self._trained], []
        with self._on_stream():
            on_device = torch.from_numpy(vectors).to(self._device)
            for users in on_device.split(max(1, _SCORES_AT_ONCE // self._trained)):
                scores, rows = (users @ items.T).topk(count)
                pieces.append([rows.int().cpu().numpy(), scores.cpu().numpy()])
        best, best_scores = joined(pieces)
        return best, best_scores

    def _run(self, graph: str, batch: Mapping[str, Array], length: int) -> list[Array]:
        signatures, users = self._signatures, len(next(iter(batch.values())))
        largest = signatures.profiles(graph)[signatures.profile_of(graph, length)].largest
        step = 16 if 16 < length <= 64 else power_of_two(length)
        padded, pieces = min(largest.length, -(-length // step) * step), []
        for start in range(0, users, largest.users):
            count = min(largest.users, users - start)
            bucket = self._bucket(graph, Size(min(largest.users, power_of_two(count)), padded))
            _fill(bucket.inputs, {name: own[start : start + count] for name, own in batch.items()})
            with self._on_stream():
                bucket.run()
            if self._stream:
                self._stream.synchronize()
            pieces.append([output[:count].copy() for output in bucket.outputs.values()])
        return joined(pieces)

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
        execute = self._executor.bind(graph, size, inputs | outputs | self._resident)

        @torch.no_grad()
        def run() -> None:
            arrived.copy_(upload, non_blocking=True)
            execute()
            download.copy_(leaving, non_blocking=True)

        # Libraries allocate in their first run, which a capture does not allow. It is all padding.
        upload.zero_()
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


def _fill(inputs: Mapping[str, Array], batch: Mapping[str, Array]) -> None:
    """Pads candidates on the right, and tokens on the left at earlier positions."""
    for name, array in batch.items():
        target, region = inputs[name], tuple(map(slice, array.shape))
        if target.shape != array.shape:
            target[:] = 0
        if name in ("tokens", "positions"):
            region = np.s_[: len(array), -array.shape[1] :]
        target[region] = array
    if (positions := inputs.get("positions")) is not None:
        positions[:] = positions[:, -1:] + np.arange(1 - positions.shape[1], 1)
