import torch
from torch import Tensor, nn


class Standardise(nn.Module):
    mean: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.zeros(size))

    def fit(self, sample: Tensor, least_deviation: float = 0) -> None:
        """A feature that never varied in training is ignored afterwards."""
        if self.scale.any():  # the weights that a warm start inherits rely on the old scale
            return
        sample = sample.flatten(0, -2)
        deviation = sample.std(0, correction=0)
        self.mean.copy_(sample.mean(0))
        self.scale.copy_(torch.where(deviation > 1e-4, 1 / deviation.clamp(least_deviation), 0))

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.mean) * self.scale).clamp(-6, 6)

    def then(self, layer: nn.Linear, x: Tensor) -> Tensor:
        """Applies a layer without a bias to standardised values, at the cost of the layer alone."""
        weight = layer.weight * self.scale
        return nn.functional.linear(x, weight, -(weight * self.mean).sum(1))
