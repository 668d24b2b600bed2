"""Causal attention over some of the earlier tokens. Time and memory grow with blocks, never n x n.

Tensors are [batch, heads, tokens, head width].
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

MASKED = -1e4
_ITSELF = -30.0  # with queries tied to keys, a token would otherwise attend mostly to itself


def _blocks(x: Tensor, block: int) -> Tensor:
    """[batch, heads, blocks, block, width], padded on the right."""
    whole = (x.size(2) + block - 1) // block * block
    return pad(x, (0, 0, 0, whole - x.size(2))).reshape(x.size(0), x.size(1), -1, block, x.size(3))


def _earlier(blocks: Tensor, offsets: Sequence[int]) -> Tensor:
    """For each block, the tokens of those that are so many blocks before it. Zero where none is."""
    return torch.cat(
        [pad(blocks, (0, 0, 0, 0, back, 0))[:, :, : blocks.size(2)] for back in offsets], 3
    )


def _distances(x: Tensor, block: int, offsets: Sequence[int]) -> Tensor:
    """[blocks, block, keys]: how far each key is behind its query. Below 0 if it is hidden."""
    numbers = _blocks(torch.arange(1, x.size(2) + 1, device=x.device).reshape(1, 1, -1, 1), block)
    keys = _earlier(numbers, offsets)[0, 0].transpose(1, 2)
    return torch.where(keys > 0, numbers[0, 0] - keys, -1)


def _attend(query: Tensor, keys: Tensor, values: Tensor, bias: Tensor, block: int) -> Tensor:
    weights = torch.softmax(_blocks(query, block) @ keys.transpose(3, 4) + bias, -1)
    return (weights @ values).reshape(query.size(0), query.size(1), -1, query.size(3))[
        :, :, : query.size(2)
    ]


def _near(key: Tensor, value: Tensor, block: int) -> tuple[Tensor, Tensor, Tensor]:
    """The keys, values and bias of a window of one block's length that ends at each token."""
    distances = _distances(key, block, (1, 0))
    bias = torch.where((distances >= 0) & (distances < block), 0.0, MASKED)
    return _earlier(_blocks(key, block), (1, 0)), _earlier(_blocks(value, block), (1, 0)), bias


def windowed(query: Tensor, key: Tensor, value: Tensor, window: int) -> Tensor:
    return _attend(query, *_near(key, value, window), window)


def anchored(query: Tensor, key: Tensor, value: Tensor, block: int, stride: int) -> Tensor:
    """A window, and before it every token whose position is a multiple of the stride."""
    keys, values, bias = _near(key, value, block)
    positions = torch.arange(bias.size(0) * block, device=key.device)
    far = positions.reshape(-1, block, 1) - positions[: key.size(2) : stride] >= block

    def with_anchors(near: Tensor, x: Tensor) -> Tensor:
        return torch.cat([near, x[:, :, None, ::stride].expand(-1, -1, near.size(2), -1, -1)], 3)

    bias = torch.cat([bias, torch.where(far, 0.0, MASKED)], 2)
    return _attend(query, with_anchors(keys, key), with_anchors(values, value), bias, block)


def block_sparse(query: Tensor, key: Tensor, value: Tensor, block: int, window: int) -> Tensor:
    """A token's own block, and those 1, 2, 4, 8 and so on before it."""
    offsets = [0, *(2**power for power in range(((window - 1) // block).bit_length()))]
    keys, values = (_earlier(_blocks(x, block), offsets) for x in (key, value))
    bias = torch.where(_distances(key, block, offsets) >= 0, 0.0, MASKED)
    return _attend(query, keys, values, bias, block)


def hashed(query: Tensor, key: Tensor, value: Tensor, block: int, planes: Tensor) -> Tensor:
    """Reformer's buckets. A token sees the latest of its bucket, so later ones never matter."""
    sides = key.float() @ planes
    buckets = torch.cat([sides, -sides], -1).argmax(-1, keepdim=True)
    # A stable sort by counting, since TensorRT sorts no more than a few thousand.
    counts = one_hot(buckets.squeeze(3), 2 * planes.size(-1)).float().cumsum(2)
    starts = counts[:, :, -1:].cumsum(3) - counts[:, :, -1:]
    places = (starts + counts - 1).gather(3, buckets).long()
    numbers = torch.arange(key.size(2), device=key.device).reshape(1, 1, -1, 1).expand_as(places)
    order = torch.zeros_like(places).scatter(2, places, numbers)

    query, key, value = (x.gather(2, order.expand_as(x)) for x in (query, key, value))
    keys, values, bias = _near(key, value, block)
    own = _blocks(buckets.gather(2, order), block)
    bias = torch.where(own == _earlier(own, (1, 0)).transpose(3, 4), bias, MASKED)
    bias = bias + torch.where(_distances(key, block, (1, 0)) == 0, _ITSELF, 0.0)
    return _attend(query, keys, values, bias, block).gather(2, places.expand_as(value))
