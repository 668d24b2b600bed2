"""All that only TensorRT executes."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from engine.runtime.signatures import Signatures, Size
from engine.runtime.tensorrt_builder import shared_logger
from schemas.errors import StreamrecError


class TensorRtExecutor:
    name = "tensorrt"

    def __init__(self, trt: Any, plans: Mapping[str, bytes], signatures: Signatures) -> None:
        self._trt, self._signatures = trt, signatures
        self._runtime = trt.Runtime(shared_logger(trt))  # it must outlive the engines
        self._engines = {
            graph: _checked(self._runtime.deserialize_cuda_engine(plan), f"load the {graph} plan")
            for graph, plan in plans.items()
        }
        # Graphs run one after another on one stream, so they share their working memory.
        size = max(engine.device_memory_size_v2 for engine in self._engines.values())
        self._memory = torch.empty(max(1, size), dtype=torch.uint8, device="cuda")
        self._contexts: list[Any] = []

    def bind(self, graph: str, size: Size, tensors: Mapping[str, Tensor]) -> Callable[[], None]:
        """A CUDA graph keeps its context's shapes and addresses, so each size has its own."""
        trt = self._trt
        engine = self._engines[graph]
        stream = torch.cuda.current_stream().cuda_stream
        strategy = trt.ExecutionContextAllocationStrategy.USER_MANAGED
        context = _checked(engine.create_execution_context(strategy), f"prepare the {graph} graph")
        self._contexts.append(context)
        profile = self._signatures.profile_of(graph, size.length)
        _checked(context.set_optimization_profile_async(profile, stream), "choose a profile")
        context.set_device_memory(self._memory.data_ptr(), len(self._memory))
        for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
            if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT:
                _checked(context.set_input_shape(name, tuple(tensors[name].shape)), f"shape {name}")
            _checked(context.set_tensor_address(name, tensors[name].data_ptr()), f"bind {name}")
        return lambda: _checked(context.execute_async_v3(stream), f"run the {graph} graph")


def _checked(result: Any, action: str) -> Any:
    if result is None or result is False:
        raise StreamrecError(f"TensorRT cannot {action}: its log has the cause")
    return result
