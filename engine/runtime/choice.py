"""Opens the named back end, or the best that works. Only then is its library imported."""

import ctypes
import importlib.util
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from engine.runtime.backend import Backend, UnavailableError
from engine.runtime.bundle import Bundle
from engine.runtime.onnx_runtime import OnnxRuntimeBackend
from engine.runtime.probes import check_probes
from engine.runtime.signatures import Signatures
from engine.runtime.tables import RankTables

Name = Literal["tensorrt", "torch", "onnxruntime"]
BEST_FIRST: tuple[Name, ...] = ("tensorrt", "torch", "onnxruntime")
_NO_GPU = "no NVIDIA GPU with its driver was found"
_USERS_ON_GPU, _USERS_ON_CPU = 1024, 128


@dataclass(frozen=True)
class BackendChoice:
    name: Name | Literal["auto"] = "auto"
    precision: Literal["float16", "float32"] = "float16"  # on a GPU
    plan_folder: Path | None = None


CPU = BackendChoice("onnxruntime")


def has_gpu() -> bool:
    """Asks the driver, so that a machine without one never imports PyTorch."""
    try:
        driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        return False
    return (
        not driver.cuInit(0)
        and not driver.cuDeviceGetCount(ctypes.byref(count))
        and count.value > 0
    )


def require(name: Name | Literal["auto"]) -> None:
    """Raises if this machine cannot run a back end that was asked for by name."""
    needs = {"tensorrt": ["tensorrt", "torch"], "torch": ["torch"]}.get(name, [])
    missing = [
        f"{module} is not installed" for module in needs if not importlib.util.find_spec(module)
    ]
    if name == "tensorrt" and not has_gpu():
        missing.append(_NO_GPU)
    if missing:
        extra = "[tensorrt] on a machine with an NVIDIA GPU" if name == "tensorrt" else ""
        raise UnavailableError(
            f"the {name} back end cannot run: {' and '.join(missing)}; install streamrec{extra}"
        )


def open_backend(
    choice: BackendChoice, bundle: Bundle, tables: RankTables
) -> tuple[Backend, dict[str, str]]:
    """One that has passed the bundle's probes, and why each better one was passed over."""

    def checked(name: Name) -> Backend:
        require(name)
        if name == "onnxruntime":
            backend: Backend = OnnxRuntimeBackend(bundle, tables)
        else:
            backend = _on_device(name, choice, bundle, tables)
        check_probes(backend, bundle.probes)
        return backend

    if choice.name != "auto":
        return checked(choice.name), {}
    if not has_gpu():
        return checked("onnxruntime"), dict.fromkeys(BEST_FIRST[:-1], _NO_GPU)
    passed_over: dict[str, str] = {}
    for name in BEST_FIRST[:-1]:
        try:
            _require_cuda()
            return checked(name), passed_over
        except Exception as error:  # whatever went wrong on the GPU, the next may work
            passed_over[name] = str(error)
    return checked("onnxruntime"), passed_over


def _require_cuda() -> None:
    import torch

    if not torch.cuda.is_available():
        raise UnavailableError(
            "PyTorch cannot use the GPU: install its build for this driver's CUDA"
        )


def _on_device(name: Name, choice: BackendChoice, bundle: Bundle, tables: RankTables) -> Backend:
    import torch

    from engine.runtime.device import DeviceBackend, Executor
    from engine.runtime.torch_executor import TorchExecutor

    on_gpu, config = torch.cuda.is_available(), bundle.manifest.config
    device = torch.device("cuda" if on_gpu else "cpu")
    half = on_gpu and choice.precision == "float16"
    users = _USERS_ON_GPU if on_gpu else _USERS_ON_CPU
    signatures = Signatures(config, bundle.manifest.layout, len(tables.item_vectors), users)
    if name == "torch":
        executor: Executor = TorchExecutor(signatures, bundle.weights, device, half)
    else:
        from engine.runtime.tensorrt_builder import Plans
        from engine.runtime.tensorrt_executor import TensorRtExecutor

        _require_cuda()
        trt = importlib.import_module("tensorrt")
        plans = Plans(trt, torch.cuda.get_device_name(), choice.plan_folder)
        built = {
            each: plans.get(each, graph, signatures, half) for each, graph in bundle.graphs.items()
        }
        executor = TensorRtExecutor(trt, built, signatures)
    return DeviceBackend(executor, signatures, bundle.input_vectors, tables, device)
