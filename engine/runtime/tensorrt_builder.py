"""Compiles a bundle's ONNX graphs into TensorRT plans, and keeps them on disk."""

import hashlib
import secrets
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import onnx
from onnxruntime.transformers.float16 import convert_float_to_float16

from engine.runtime.signatures import OUTPUTS, Signatures
from schemas.errors import StreamrecError

_PRODUCTS = {"MatMul", "Gemm"}
_PLANS_KEPT = 30


@cache
def shared_logger(trt: Any) -> Any:
    """TensorRT keeps the first logger of a process for good, so that one must never be freed."""
    return trt.Logger(trt.Logger.ERROR)


def in_precision(graph: bytes, half: bool) -> bytes:
    """A network's types are its graph's. Only products go to float16: counts would overflow it."""
    if not half:
        return graph
    model = onnx.load_from_string(graph)
    others = sorted({node.op_type for node in model.graph.node} - _PRODUCTS)
    converted = convert_float_to_float16(model, keep_io_types=True, op_block_list=others)
    serialised: bytes = converted.SerializeToString()
    return serialised


def build_plan(trt: Any, name: str, graph: bytes, signatures: Signatures, half: bool) -> bytes:
    """`trt` is the `tensorrt` module, or `tensorrt_rtx`, which has the same builder."""
    logger = shared_logger(trt)
    builder = trt.Builder(logger)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, logger)
    if not parser.parse(in_precision(graph, half)):
        causes = "; ".join(parser.get_error(n).desc() for n in range(parser.num_errors))
        raise StreamrecError(f"TensorRT cannot read the {name} graph: {causes}")
    for output in [network.get_output(n) for n in range(network.num_outputs)]:
        if output.name not in OUTPUTS[name]:
            network.unmark_output(output)
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # or float32 would be no more exact than float16
    inputs = [network.get_input(n).name for n in range(network.num_inputs)]
    for sizes in signatures.profiles(name):
        profile = builder.create_optimization_profile()
        specs = [signatures.batch(name, size) | signatures.resident() for size in sizes]
        for each in inputs:
            profile.set_shape(each, *(tuple(own[each].shape) for own in specs))
        config.add_optimization_profile(profile)
    if (plan := builder.build_serialized_network(network, config)) is None:
        raise StreamrecError(f"TensorRT cannot build the {name} graph: its log has the cause")
    return bytes(plan)


class Plans:
    """A plan fits one graph, one GPU model and one TensorRT version."""

    def __init__(self, trt: Any, gpu: str, folder: Path | None) -> None:
        self._trt, self._gpu, self._folder = trt, gpu, folder

    def get(self, name: str, graph: bytes, signatures: Signatures, half: bool) -> bytes:
        made_for = repr((self._gpu, self._trt.__name__, self._trt.__version__, signatures, half))
        key = hashlib.sha256(graph + made_for.encode()).hexdigest()[:32]
        path = self._folder / f"{name}-{key}.plan" if self._folder else None
        if path and path.exists():
            stored = path.read_bytes()
            if hashlib.sha256(stored[32:]).digest() == stored[:32]:  # TensorRT trusts a plan
                return stored[32:]
        plan = build_plan(self._trt, name, graph, signatures, half)
        if path:
            with suppress(OSError):  # then it is built again next time
                _store(path, hashlib.sha256(plan).digest() + plan)
        return plan


def _store(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(f".{secrets.token_hex(4)}")
    partial.write_bytes(content)
    partial.replace(path)
    oldest_first = sorted(path.parent.glob("*.plan"), key=lambda each: each.stat().st_mtime)
    for old in oldest_first[:-_PLANS_KEPT]:
        old.unlink()
