"""Every option of the model trains, exports, compiles, serves and swaps."""

import dataclasses
import importlib
import socket
import subprocess
import sys
from contextlib import contextmanager

import msgspec
import numpy as np
import pytest
import torch

from engine.config import configure
from engine.history.tokens import latest_tokens
from engine.log import Log
from engine.model import sparse
from engine.model.feed_forward import Experts
from engine.model.graphs import new_encoder
from engine.model.performer import PerformerPass, orthogonal_features
from engine.rules.policy import Ask
from engine.runtime.choice import CPU, BackendChoice
from engine.runtime.signatures import Signatures
from engine.runtime.tensorrt_builder import build_plan
from engine.serving.model import ServedModel
from engine.training.pipeline import train
from engine.training.progress import silent
from schemas.errors import StreamrecError
from schemas.event import Event
from schemas.event_types import EventType
from stream_app.trainer.training import exported
from tests.engine.test_serving_equals_a_fresh_pass import Users
from tests.support.models import (
    NOW_MS,
    SMALL_FLAGS,
    histories_of,
    history_of,
    recommender_of,
    small_config,
)
from tests.support.site import PROGRAM

BRIEF = {"training.max_epochs": 3, "ranker.max_epochs": 1, "model.window": 12, "model.block": 4}
# Options that do not interact share a run, which keeps the suite short.
USUAL = ["model.attention=full gsu.method=exact", "model.attention=sliding"]
OPTIONS = [
    *USUAL,
    "model.attention=anchors model.anchors=3 gsu.method=lsh",
    "model.attention=block_sparse gsu.method=category",
    "model.attention=lsh model.feed_forward=relu",
    "model.attention=performer model.norm=rms",
    "model.positions=sinusoidal model.norm_position=post",
    "model.attention=performer model.positions=learned",
    "model.feed_forward=experts model.norm_position=post training.checkpointing=true",
    "model.objective=masked training.max_epochs=8",
]


def configured(options):
    return small_config(**BRIEF | dict(pair.split("=") for pair in options.split()))


def shaken(config):
    """With every path contributing, as blocks that start by adding nothing would not."""
    torch.manual_seed(0)
    encoder = new_encoder(config.model).eval()
    for weight in encoder.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return encoder


@pytest.mark.parametrize("options", ["model.attention=inputs", *OPTIONS])
@torch.no_grad()
def test_no_later_token_changes_an_earlier_vector(options):
    encoder = shaken(config := configured(options))
    length = 40 if config.model.is_sliding else config.model.reach()
    items, tokens = torch.randn(3, length, 32), torch.randint(4, (3, length, 4))
    for cut in (1, 5, length - 2):
        lengths = torch.full([3], cut)
        alone = encoder.after(items[:, :cut], tokens[:, :cut], lengths)
        torch.testing.assert_close(encoder.after(items, tokens, lengths), alone, atol=1e-4, rtol=0)
        assert not torch.allclose(
            encoder.after(items.roll(1, 0), tokens, lengths), alone, atol=0.01
        )


@pytest.mark.parametrize(
    "options",
    [each if each in USUAL else pytest.param(each, marks=pytest.mark.slow) for each in OPTIONS],
)
def test_it_learns_compiles_and_is_served_as_a_fresh_pass(trained, tmp_path, options):
    log = Log(trained.log.events[:24_000], trained.log.items)
    model = train(log, config := configured(options), NOW_MS)
    bundle, encoder = exported(model, tmp_path, silent), model.network.encoder
    table = torch.from_numpy(bundle.tables.rank.item_vectors)
    if sys.platform == "linux":
        trt = importlib.import_module("tensorrt_rtx")
        signatures = Signatures(config, bundle.manifest.layout, len(table), 64)
        assert all(
            build_plan(trt, name, graph, signatures, True) for name, graph in bundle.graphs.items()
        )

    for backend in (CPU, BackendChoice("torch", "float32")):
        served, users = ServedModel("2", bundle, 10**6, choice=backend), Users(1)
        for round_ in range(12):
            for place, name in enumerate("abc"):
                users.add(name, [2, 1, 1, 3, 1, 40][(round_ + 2 * place) % 6])
            batch = served.users([each for each in users.histories.values() if each.has_tokens])
            for user, (length, vector) in enumerate(
                zip(batch.states.lengths, batch.vectors, strict=True)
            ):
                is_unbounded = config.model.is_sliding or config.model.attention == "inputs"
                count = length if is_unbounded else min(length, config.model.reach())
                columns = served.items.input_items, np.arange(1, 4), len(served.layout.situations)
                tokens = torch.from_numpy(
                    latest_tokens(batch.states.of([user]), count, *columns)[0]
                )
                with torch.no_grad():
                    fresh = encoder.after(
                        table[tokens[..., 0]], tokens, torch.tensor([tokens.shape[1]])
                    )
                np.testing.assert_allclose(vector, fresh[0], atol=0.01)

    recommender = recommender_of(trained.bundle)
    histories = list(histories_of(trained.past).values())[:50]
    recommender.recommend(histories, 10)
    recommender.use(ServedModel("2", bundle, 10**6))
    lists = recommender.recommend(histories, Ask(10, queue=2, reasons=True))
    assert {(each.model_version, len(each.items), len(each.queue)) for each in lists} == {
        ("2", 10, 2)
    }

    # The encoder alone ranks the current item's artist high, which chance would for 1 in 30.
    users = recommender.model.users(histories)
    permits = recommender.model.permits(histories, Ask(5))
    best = recommender.model.search.retrieval.candidates(*users, permits, 5)
    artists = np.array([[each[:-1] for each in own] for own in bundle.vocabulary.item_ids[best]])
    assert (artists == np.array([[each.current_item[:-1]] for each in histories])).mean() > 0.15


def dense(query, key, value, visible):
    return torch.softmax((query @ key.mT).masked_fill(~visible, -torch.inf), -1) @ value


@pytest.mark.parametrize("tokens", [1, 7, 8, 45])
def test_the_sparse_kinds_equal_dense_attention_under_their_masks(tokens):
    torch.manual_seed(0)
    query, key, value = inputs = torch.randn(3, 2, 2, tokens, 8)
    at, planes = torch.arange(tokens), torch.randn(2, 8, 2)
    back, blocks_back = at[:, None] - at, at[:, None] // 4 - at // 4
    near = (back >= 0) & (back < 4)
    buckets = torch.cat([key @ planes, -key @ planes], -1).argmax(-1)
    alike = (buckets[..., None] == buckets[..., None, :]) & (back > 0)
    alike &= alike.flip(-1).cumsum(-1).flip(-1) < 4
    for computed, visible in (
        (sparse.windowed(*inputs, 4), near),
        (sparse.anchored(*inputs, 4, 6), near | ((back >= 0) & (at % 6 == 0))),
        (
            sparse.block_sparse(*inputs, 4, 45),
            (back >= 0) & torch.isin(blocks_back, torch.tensor([0, 1, 2, 4, 8])),
        ),
        (sparse.hashed(*inputs, 4, planes), alike | ((back == 0) & ~alike.any(-1, keepdim=True))),
    ):
        torch.testing.assert_close(computed, dense(query, key, value, visible), atol=1e-4, rtol=0)


def test_the_performer_nears_softmax_attention_with_more_features():
    torch.manual_seed(0)
    query, key, value = (
        torch.randn(3, 1, 2, 70, 32) * torch.tensor([0.07, 0.4, 1])[:, None, None, None, None]
    )
    exact, errors = dense(query, key, value, torch.ones(70, 70).tril().bool()), []
    for features in (16, 1024):
        config = configure(
            "default", {"model.attention": "performer", "model.features": features}
        ).model
        attention = PerformerPass(config, orthogonal_features(config), torch.arange(70)[None])
        attention.decay = 0
        errors.append(float((attention(0, query, key, value) - exact).norm() / exact.norm()))
    assert errors[1] < min(0.06, errors[0] / 3)


def test_the_balancing_loss_evens_out_the_experts():
    torch.manual_seed(0)
    experts, x = Experts(8, 8, 4), torch.randn(4, 50, 8) + 2
    optimiser, imbalances = torch.optim.Adam(experts.router.parameters(), 0.02), []
    for _ in range(100):
        experts(x)
        experts.imbalance.backward()
        optimiser.step()
        optimiser.zero_grad()
        imbalances.append(experts.imbalance.item())
    assert imbalances[0] > 1.3 > 1.05 > imbalances[-1]


@pytest.mark.parametrize("method", ["lsh", "category"])
def test_the_other_searches_find_the_users_tracks_by_the_candidates_artist(trained, method):
    config = configure(trained.model.config, {"gsu.method": method})
    bundle = dataclasses.replace(
        trained.bundle, manifest=msgspec.structs.replace(trained.bundle.manifest, config=config)
    )
    model = recommender_of(bundle).model
    records = {item.item_id: item for item in trained.log.items}
    others = [each for each in records if records[each].categories != records["t15"].categories][
        ::5
    ]
    history = history_of(
        "u", [Event("u", each, EventType.PLAY, 1) for each in ("t11", "t12", *others)]
    )
    found = model.search.describe(
        model.cache.update([history]), model.items.numbers.find(["t15"])[None]
    )
    assert set(bundle.vocabulary.item_ids[found.match_items[0, 0, :3]]) >= {"t11", "t12"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("model.objective=masked model.attention=lsh", "must look both ways"),
        ("model.attention=inputs model.positions=learned", "learns its own distances"),
        ("model.window=4096", "needs another"),
    ],
)
def test_a_combination_that_cannot_work_is_refused(options, cause):
    with pytest.raises(StreamrecError, match=cause):
        configured(options)


def test_checkpointing_keeps_less_and_gives_the_same_gradients():
    encoder, results = shaken(configured("model.layers=3")).train(), []
    items, tokens = torch.randn(4, 12, 32), torch.randint(4, (4, 12, 4))
    for encoder.checkpointing in (False, True):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda x, kept=kept: kept.append(x.numel()) or x, lambda x: x
        ):
            loss = encoder.afresh(items, tokens).pow(3).sum()
        results.append((sum(kept), torch.autograd.grad(loss, encoder.blocks[0].key.weight)))
    assert results[1][0] < results[0][0] / 4
    torch.testing.assert_close(results[1][1], results[0][1])


@contextmanager
def launched(site, count, *arguments):
    """With the variables and the store that torchrun provides, whose own binds every address."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = torch.distributed.TCPStore(
        "127.0.0.1", port, is_master=True, master_listen_fd=listener.detach()
    )
    shared = {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "WORLD_SIZE": str(count),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }
    shared |= {"TORCHELASTIC_RUN_ID": "test", "TORCHELASTIC_USE_AGENT_STORE": "True"}
    processes = [
        subprocess.Popen(
            [PROGRAM, *arguments],
            env=site.environment() | shared | dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank)),
        )
        for rank in range(count)
    ]
    try:
        yield processes
    finally:
        for process in processes:
            process.kill()
        del store


@pytest.mark.slow
def test_two_processes_learn_what_one_does(site, trained):
    stores = trained.install(site)
    flags = [
        *SMALL_FLAGS,
        "--set=training.max_epochs=1",
        "--set=ranker.max_epochs=1",
        "--set=training.accumulation=2",
        "--set=training.precision=float32",
    ]
    site.run("train", *flags)
    alone = stores.bundles.load(2).weights
    for version, method in ((3, "ddp"), (4, "fsdp")):
        with launched(site, 2, "train", *flags, f"--set=training.parallel={method}") as processes:
            assert [process.wait() for process in processes] == [0, 0]
        assert stores.registry.versions()[-1].number == version
        shared = stores.bundles.load(version).weights
        for name in ("items.ids.weight", "encoder.blocks.0.key.weight", "encoder.types.weight"):
            assert np.linalg.norm(shared[name] - alone[name]) < 0.02 * np.linalg.norm(alone[name])
