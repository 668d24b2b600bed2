import torch
from torch import Tensor, nn

from engine.config import RankerConfig
from engine.features import Layout


class ExactSearchUnit(nn.Module):
    """Multi-head attention from each candidate over the events that the GSU found for it.

    Each head's key and value projections are folded into its query and the layer that follows,
    so nothing is projected per event.
    """

    def __init__(self, config: RankerConfig, events: int, layout: Layout) -> None:
        super().__init__()
        self.heads, self.width, self.events = config.heads, config.width, events
        self.query = nn.Linear(config.width, config.heads * config.width)
        self.similarity_weight = nn.Parameter(torch.linspace(4, 0, config.heads).unsqueeze(1))
        self.context_parts = nn.ParameterList(
            0.1 * torch.randn(size, config.width) for size in layout.context_shape
        )

    def forward(
        self, candidates: Tensor, events: Tensor, contexts: Tensor, similarities: Tensor
    ) -> tuple[Tensor, Tensor]:
        """From `events` [batch, candidates, events, width]: the result [batch, candidates,
        heads x width] and the weights [batch, candidates, heads, events]."""
        events = events + nn.functional.embedding(contexts, self._context_table())
        events, count = events.flatten(0, 1), self.events
        queries = self.query(candidates.flatten(0, 1)).view(-1, self.heads, self.width)
        # As a product, since a broadcast over so short an axis is slow on a CPU.
        each_head = torch.eye(count, device=events.device).unsqueeze(1) * self.similarity_weight
        by_similarity = similarities.flatten(0, 1) @ each_head.flatten(1)
        logits = queries @ events.transpose(1, 2) + by_similarity.view(-1, self.heads, count)
        weights, users = torch.softmax(logits, -1), candidates.size(0)
        attended = (weights @ events).view(users, -1, self.heads * self.width)
        return attended, weights.view(users, -1, self.heads, count)

    def _context_table(self) -> Tensor:
        """A row for each combination of the parts, after a first one for "no event"."""
        table, *others = self.context_parts
        for part in others:
            table = (table.unsqueeze(1) + part).flatten(0, 1)
        return torch.cat([torch.zeros_like(table[:1]), table])
