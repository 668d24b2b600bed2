import math

import torch
from torch import Tensor, nn

from engine.config import ModelConfig


class Rotary(nn.Module):
    """Rotary positions that stay exact at any history length.

    Each frequency is a whole number of turns per period, so a position is looked up modulo the
    period and no large angle is ever computed.
    """

    table: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.period = config.period
        pairs = config.head_width // 2
        frequencies = 10_000 ** -(torch.arange(pairs, dtype=torch.float64) / pairs)
        turns = torch.round(frequencies * self.period / math.tau)
        angles = torch.outer(torch.arange(self.period), turns) * math.tau / self.period
        cos, sin = angles.cos().float(), angles.sin().float()
        self.register_buffer("table", torch.cat([cos, cos, -sin, sin], -1), persistent=False)

    def forward(self, positions: Tensor) -> Tensor:
        """[batch, tokens] to the rotation that `rotate` takes: [batch, 1, tokens, 2 x head]."""
        return nn.functional.embedding(positions % self.period, self.table).unsqueeze(1)


def rotate(x: Tensor, rotation: Tensor) -> Tensor:
    cos, sin = rotation.chunk(2, -1)
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([second, first], -1) * sin
