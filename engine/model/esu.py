import torch
from torch import Tensor, nn

from engine.config import RankerConfig
from engine.features import CONTEXT_SHAPE


class ExactSearchUnit(nn.Module):
    """Multi-head attention from each candidate over the events that the GSU found for it.

    Each head's key and value projections are folded into its query and the layer that follows,
    so nothing is projected per event.
    """

    def __init__(self, config: RankerConfig) -> None:
        super().__init__()
        self.heads, self.width = config.heads, config.width
        self.query = nn.Linear(config.width, config.heads * config.width)
        self.similarity_weight = nn.Parameter(torch.linspace(4, 0, config.heads).unsqueeze(1))
        self.context_parts = nn.ParameterList(
            0.1 * torch.randn(size, config.width) for size in CONTEXT_SHAPE
        )

    def forward(
        self, candidates: Tensor, events: Tensor, contexts: Tensor, similarities: Tensor
    ) -> tuple[Tensor, Tensor]:
        """From `events` [batch, candidates, events, width]: the result [batch, candidates,
        heads x width] and the weights [batch, candidates, heads, events]."""
        events = events + nn.functional.embedding(contexts, self._context_table())
        queries = self.query(candidates).view(candidates.size(0), -1, self.heads, self.width)
        logits = (
            queries @ events.transpose(2, 3) + self.similarity_weight * similarities[:, :, None]
        )
        weights = torch.softmax(logits, -1)
        return (weights @ events).flatten(2), weights

    def _context_table(self) -> Tensor:
        """A row for each combination of the parts, after a first one for "no event"."""
        table, *others = self.context_parts
        for part in others:
            table = (table.unsqueeze(1) + part).flatten(0, 1)
        return torch.cat([torch.zeros_like(table[:1]), table])
