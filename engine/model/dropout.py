import torch
from torch import Tensor, nn


class SlicedDropout(nn.Module):
    """Dropout whose masks are random slices of one buffer: drawing each is slow on a CPU."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.masks = torch.empty(0)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return x
        size = x.numel()
        if len(self.masks) < 2 * size:
            seeded = torch.Generator().manual_seed(0)
            kept = torch.rand(max(2 * size, 1 << 21), generator=seeded) >= self.rate
            self.masks = (kept / (1 - self.rate)).to(x.device)
        start = int(torch.randint(len(self.masks) - size, ()))
        return x * self.masks[start : start + size].view(x.shape)
