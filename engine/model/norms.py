import torch
from torch import Tensor, nn

from engine.config import ModelConfig


class RmsNorm(nn.Module):
    """PyTorch's own does not export at our opset."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        x = x.float()
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * self.weight


def norm(config: ModelConfig) -> nn.Module:
    return RmsNorm(config.width) if config.norm == "rms" else nn.LayerNorm(config.width)
