"""TensorRT as far as it goes without a GPU: TensorRT-RTX compiles, but nothing can run a plan."""

import ast
import importlib
import inspect
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from engine.model.graphs import serving_graphs
from engine.runtime import tensorrt_builder, tensorrt_executor
from engine.runtime.signatures import OUTPUTS, Signatures
from engine.runtime.tensorrt_builder import Plans, build_plan, in_precision
from schemas.errors import StreamrecError

GRAPHS = ("encode", "rank")
pytestmark = pytest.mark.skipif(
    sys.platform != "linux", reason="TensorRT is installed on Linux only"
)


@pytest.fixture(scope="module")
def trt():
    return importlib.import_module("tensorrt_rtx")


@pytest.fixture(scope="module")
def signatures(trained):
    return Signatures(
        trained.model.config,
        trained.bundle.manifest.layout,
        len(trained.bundle.vocabulary),
        users=1024,
    )


@pytest.mark.parametrize("graph", GRAPHS)
def test_every_graph_compiles_in_both_precisions(trt, trained, signatures, graph):
    plans = [
        build_plan(trt, graph, trained.bundle.graphs[graph], signatures, half)
        for half in (False, True)
    ]
    assert min(map(len, plans)) > 10_000
    assert plans[0] != plans[1]


def test_a_graph_that_tensorrt_cannot_take_is_refused(trt, trained, signatures):
    model = onnx.load_from_string(trained.bundle.graphs["encode"])
    next(node for node in model.graph.node if node.op_type == "Softmax").op_type = "Unique"
    with pytest.raises(StreamrecError, match="TensorRT cannot read the encode graph"):
        build_plan(trt, "encode", model.SerializeToString(), signatures, False)


@pytest.mark.slow
def test_a_plan_is_reused_only_for_its_graph_gpu_and_precision(
    trt, trained, signatures, tmp_path, monkeypatch
):
    built = []
    monkeypatch.setattr(
        tensorrt_builder, "build_plan", lambda *each: built.append(1) or build_plan(*each)
    )

    def builds(gpu="A", graph=trained.bundle.graphs["rank"], half=True):
        built.clear()
        assert Plans(trt, gpu, tmp_path).get("rank", graph, signatures, half)
        return len(built)

    assert [builds(), builds()] == [1, 0]
    (plan,) = tmp_path.iterdir()
    plan.write_bytes(plan.read_bytes()[:-1])
    retrained = onnx.load_from_string(trained.bundle.graphs["rank"])
    retrained.doc_string = "another"
    assert [
        builds(),
        builds("B"),
        builds(half=False),
        builds(graph=retrained.SerializeToString()),
    ] == [1] * 4


def random_inputs(graph, size, signatures, bundle):
    random, config = np.random.default_rng(0), signatures.config
    limits = {
        "tokens": (signatures.items, *signatures.layout.token_limits),
        "profiles": 2,
        "match_contexts": 500,
    }
    inputs = {
        name: random.uniform(1, limits.get(name, signatures.items), shape).astype(dtype)
        if dtype == "int32"
        else random.random(shape, dtype)
        for name, (shape, dtype) in signatures.batch(graph, size).items()
    }
    if graph != "rank":
        first = random.integers(0, 3 * config.model.window, (size.users, 1))
        inputs["positions"] = (first + np.arange(size.length)).astype(np.int32)
    return inputs | bundle.tables.rank._asdict() | {"input_vectors": bundle.input_vectors}


@pytest.mark.parametrize(("half", "tolerance"), [(False, 2e-3), (True, 2e-2)])
@pytest.mark.parametrize("graph", GRAPHS)
def test_what_tensorrt_is_given_agrees_with_pytorch_at_every_profiles_bounds(
    trained, signatures, graph, half, tolerance
):
    """TensorRT does not notice a graph that is broken at its smallest or largest shape."""
    given = in_precision(trained.bundle.graphs[graph], half)
    casts = [
        node.attribute for node in onnx.load_from_string(given).graph.node if node.op_type == "Cast"
    ]
    to_half = sum(each.i == onnx.TensorProto.FLOAT16 for own in casts for each in own)
    assert (to_half > 2 * signatures.config.model.layers) == half
    session = onnxruntime.InferenceSession(given)
    module = serving_graphs(trained.model.network.encoder, trained.model.network.ranker)[graph]
    assert [each.name for each in session.get_outputs()] == OUTPUTS[graph]
    for size in {size for profile in signatures.profiles(graph) for size in profile}:
        inputs = random_inputs(graph, size, signatures, trained.bundle)
        inputs = {name: inputs[name] for name in inspect.signature(module.forward).parameters}
        with torch.no_grad():
            expected = module(*map(torch.from_numpy, inputs.values()))
        specs = signatures.outputs(graph, size)
        for name, ours, true in zip(
            OUTPUTS[graph], session.run(None, inputs), expected, strict=True
        ):
            assert (ours.shape, ours.dtype.name) == (tuple(specs[name].shape), specs[name].dtype)
            np.testing.assert_allclose(ours, true, rtol=tolerance, atol=tolerance)


def test_every_runtime_name_that_we_use_exists_in_tensorrt_11():
    lean = importlib.import_module("tensorrt_lean")
    owners = {
        "trt": lean,
        "self._runtime": lean.Runtime,
        "engine": lean.ICudaEngine,
        "context": lean.IExecutionContext,
    }
    used = {
        (owner, name.removeprefix(f"{owner}."))
        for node in ast.walk(ast.parse(inspect.getsource(tensorrt_executor)))
        if isinstance(node, ast.Attribute)
        for owner in owners
        if (name := ast.unparse(node)).startswith(f"{owner}.")
    }
    assert (lean.__version__[:3], {owner for owner, _ in used}) == ("11.", set(owners))
    for owner, path in used:
        found = owners[owner]
        for step in path.split("."):
            found = getattr(found, step)
