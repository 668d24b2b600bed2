"""Shares the encoder's training among the processes of a `torchrun`. Alone, it changes nothing."""

import copy
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.utils._pytree import tree_map_only

from engine.model.encoder import Encoder
from engine.model.items import ItemEmbedding


class ShareDoneError(Exception):
    """Ends a process but the first, which does the rest of the training alone."""


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def processes() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def leave() -> None:
    is_first = rank() == 0
    dist.barrier()
    dist.destroy_process_group()
    if not is_first:
        raise ShareDoneError


def agreed(value: Any) -> Any:
    """The first process's."""
    values = [value]
    if dist.is_initialized():
        dist.broadcast_object_list(values)
    return values[0]


def whole(state: Any) -> Any:
    """With every sharded tensor gathered."""
    return tree_map_only(
        Tensor, lambda each: each.full_tensor() if _is_sharded(each) else each, state
    )


def placed_like(full: Tensor, weight: Tensor) -> Tensor:
    if not _is_sharded(weight) or full.shape != weight.shape:
        return full
    from torch.distributed.tensor import distribute_tensor

    sharded: Any = weight
    return distribute_tensor(full, sharded.device_mesh, sharded.placements, src_data_rank=None)


def _is_sharded(tensor: Tensor) -> bool:
    return hasattr(tensor, "device_mesh")


class Learner(nn.Module):
    """DDP and FSDP act around one `forward`, so a batch's whole computation is passed into it."""

    def __init__(self, items: ItemEmbedding, encoder: Encoder) -> None:
        super().__init__()
        self.items, self.encoder = items, encoder

    def forward(self, compute: Callable[[], list[Tensor]]) -> list[Tensor]:
        return compute()


def shared(learner: Learner, method: str) -> tuple[Learner, nn.Module]:
    """The weights to optimise, and the module to call. FSDP's are a sharded copy."""
    if processes() == 1:
        return learner, learner
    if method == "fsdp" or learner.items.content.is_cuda:
        # Neither FSDP nor NCCL takes sparse gradients.
        learner.items.ids.sparse = learner.items.labels.sparse = False
    if method == "ddp":
        return learner, nn.parallel.DistributedDataParallel(learner, broadcast_buffers=False)
    from torch.distributed.fsdp import fully_shard

    sharded, device = copy.deepcopy(learner), learner.items.content.device
    fully_shard(sharded, mesh=init_device_mesh(device.type, (processes(),)))
    return sharded, sharded


@torch.no_grad()
def copy_weights(source: Learner, target: Learner) -> None:
    if source is not target:
        for old, new in zip(target.parameters(), source.parameters(), strict=True):
            old.copy_(placed_like(whole(new), old))
