import torch
from torch import Tensor, nn

from engine.features import UNKNOWN

_HIDDEN_SHARE = 0.1  # of the fields in training, since some events come without them


class SituationEmbedding(nn.Embedding):
    """Sums the vectors of a situation's values. They start at zero, and the unknown stays so."""

    def __init__(self, values: int, width: int) -> None:
        super().__init__(values + 1, width, padding_idx=UNKNOWN)
        nn.init.zeros_(self.weight)

    def forward(self, situations: Tensor) -> Tensor:
        if self.training:
            is_kept = torch.rand(situations.shape, device=situations.device) >= _HIDDEN_SHARE
            situations = situations * is_kept
        return super().forward(situations).sum(-2)
