import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from engine.config import ModelConfig


class Rotation(NamedTuple):
    cosines: Tensor  # [batch, tokens, width]
    sines: Tensor
    swap: Tensor

    def apply(self, x: Tensor) -> Tensor:
        return x * self.cosines + (x @ self.swap) * self.sines

    def last(self, tokens: int) -> "Rotation":
        return Rotation(self.cosines[:, -tokens:], self.sines[:, -tokens:], self.swap)


class Rotary(nn.Module):
    """Rotary positions that stay exact at any history length.

    Each frequency is a whole number of turns per period, so a position is looked up modulo the
    period and no large angle is ever computed.
    """

    cosines: Tensor
    sines: Tensor
    swap: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.period = config.period
        pairs = config.head_width // 2
        frequencies = 10_000 ** -(torch.arange(pairs, dtype=torch.float64) / pairs)
        turns = torch.round(frequencies * self.period / math.tau)
        angles = torch.outer(torch.arange(self.period), turns) * math.tau / self.period
        cos, sin = angles.cos().float(), angles.sin().float()
        for name, halves in (("cosines", [cos, cos]), ("sines", [-sin, sin])):
            self.register_buffer(name, torch.cat(halves * config.heads, -1), persistent=False)
        # Swapping each head's halves by a product is one operator in a graph, not a dozen.
        swap = torch.block_diag(*[torch.eye(config.head_width).roll(pairs, 0)] * config.heads)
        self.register_buffer("swap", swap, persistent=False)

    def forward(self, positions: Tensor) -> Rotation:
        places, lookup = positions % self.period, nn.functional.embedding
        return Rotation(lookup(places, self.cosines), lookup(places, self.sines), self.swap)
