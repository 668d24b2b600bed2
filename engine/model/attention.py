"""The sliding window. Tensors are [batch, heads, tokens, head width]."""

from typing import Protocol

import torch
from torch import Tensor

from engine.config import ModelConfig
from engine.model.sparse import MASKED


class Attention(Protocol):
    def outputs(self, layer: int) -> int | None:
        """For how many of the last tokens the layer's output is needed; None for all."""

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """The attended values. The queries are already scaled."""


def within_window(query_positions: Tensor, key_positions: Tensor, window: int) -> Tensor:
    distance = query_positions.unsqueeze(-1) - key_positions.unsqueeze(-2)
    return (distance >= 0) & (distance < window)


class LastTokenAttention:
    """Computes only what the last token needs. Padding is on the left, at positions below 0."""

    def __init__(self, config: ModelConfig, positions: Tensor) -> None:
        self.config = config
        visible = within_window(positions, positions, config.window) & (positions >= 0)[:, None]
        self.bias = torch.where(visible, 0.0, MASKED).unsqueeze(1)

    def outputs(self, layer: int) -> int:
        return self.config.reach(self.config.layers - 1 - layer)

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        self.bias = self.bias[:, :, -self.outputs(layer) :, -self.outputs(layer - 1) :]
        return torch.softmax(query @ key.transpose(2, 3) + self.bias, -1) @ value
