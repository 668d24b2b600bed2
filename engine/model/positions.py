import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from engine.config import ModelConfig


class Rotation(Protocol):
    """Acts on queries and keys."""

    def apply(self, x: Tensor) -> Tensor: ...

    def last(self, tokens: int) -> Rotation: ...


class _Turns(NamedTuple):
    cosines: Tensor  # [batch, tokens, width]
    sines: Tensor
    swap: Tensor

    def apply(self, x: Tensor) -> Tensor:
        return x * self.cosines + (x @ self.swap) * self.sines

    def last(self, tokens: int) -> Rotation:
        return _Turns(self.cosines[:, -tokens:], self.sines[:, -tokens:], self.swap)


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

    def forward(self, x: Tensor, positions: Tensor) -> tuple[Tensor, Rotation]:
        places, lookup = positions % self.period, nn.functional.embedding
        return x, _Turns(lookup(places, self.cosines), lookup(places, self.sines), self.swap)


class Absolute(nn.Module):
    """Adds a vector for each place in the window, and rotates nothing."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        frequencies = 10_000 ** -(torch.arange(0, config.width, 2) / config.width)
        angles = torch.outer(torch.arange(config.window), frequencies)
        table = torch.cat([angles.sin(), angles.cos()], 1)
        if config.positions == "learned":
            self.table = nn.Parameter(0.1 * torch.randn_like(table))
        else:
            self.register_buffer("table", table, persistent=False)

    def forward(self, x: Tensor, positions: Tensor) -> tuple[Tensor, Rotation]:
        return x + nn.functional.embedding(positions, self.table), _NoTurns()


class _NoTurns:
    def apply(self, x: Tensor) -> Tensor:
        return x

    def last(self, tokens: int) -> Rotation:
        return self


def position_encoding(config: ModelConfig) -> nn.Module:
    return Rotary(config) if config.positions == "rotary" else Absolute(config)
