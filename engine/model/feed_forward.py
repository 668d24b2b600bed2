import torch
from torch import Tensor, nn

from engine.config import ModelConfig

_CHOSEN_EXPERTS = 2


class SwiGlu(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.gate, self.up = (nn.Linear(width, hidden, bias=False) for _ in range(2))
        self.down = nn.Linear(hidden, width, bias=False)

    def hidden(self, x: Tensor) -> Tensor:
        hidden: Tensor = nn.functional.silu(self.gate(x)) * self.up(x)
        return hidden

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.down(self.hidden(x))
        return output


class Relu(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.up = nn.Linear(width, hidden, bias=False)
        self.down = nn.Linear(hidden, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = self.down(torch.relu(self.up(x)))
        return output


class Experts(SwiGlu):
    """Two of several SwiGLUs for each token. All are computed, since a graph's shapes are fixed."""

    def __init__(self, width: int, hidden: int, experts: int) -> None:
        super().__init__(width, experts * hidden)
        self.router = nn.Linear(width, experts, bias=False)
        self.imbalance = torch.zeros(())

    def forward(self, x: Tensor) -> Tensor:
        chances, experts = torch.softmax(self.router(x).float(), -1), self.router.out_features
        # Measured from the best one left out, so that rounding near a tie changes next to nothing.
        weights = torch.relu(chances - chances.topk(_CHOSEN_EXPERTS + 1).values[..., -1:])
        weights = weights / (weights.sum(-1, keepdim=True) + 0.01)
        if self.training:  # the Switch Transformer's loss, which is 1 under an even load
            load = (weights > 0).flatten(0, 1).float().mean(0) / _CHOSEN_EXPERTS
            self.imbalance = experts * (load * chances.flatten(0, 1).mean(0)).sum()
        by_expert = self.hidden(x).reshape(x.size(0), x.size(1), experts, -1)
        output: Tensor = self.down((by_expert * weights.unsqueeze(3)).flatten(2))
        return output


def feed_forward(config: ModelConfig) -> SwiGlu | Relu:
    """Each has the same weights for one token."""
    match config.feed_forward:
        case "relu":
            return Relu(config.width, 3 * config.width)
        case "experts":
            return Experts(config.width, config.width, config.experts)
    return SwiGlu(config.width, 2 * config.width)
