import torch
from torch import Tensor, nn

from engine.features import UNKNOWN


class ItemEmbedding(nn.Module):
    """An item's vector: its id's plus its content's. Input and output share it."""

    content: Tensor
    content_weights: Tensor

    def __init__(self, content: Tensor, width: int, sparse: bool = False) -> None:
        """`content` is [items, labels]: each item's category and creator indices, padded."""
        super().__init__()
        self.ids = nn.Embedding(len(content), width, sparse=sparse)
        self.labels = nn.EmbeddingBag(int(content.max()) + 1, width, mode="sum", sparse=sparse)
        nn.init.normal_(self.ids.weight, std=0.02)
        nn.init.normal_(self.labels.weight, std=0.02)
        present = (content != UNKNOWN).float()
        self.register_buffer("content", content)
        weights = present / present.sum(1, keepdim=True).clamp(min=1).sqrt()
        self.register_buffer("content_weights", weights, persistent=False)

    def forward(self, items: Tensor) -> Tensor:
        content = self.labels(self.content[items], per_sample_weights=self.content_weights[items])
        vectors: Tensor = self.ids(items) + content
        return vectors

    @torch.no_grad()
    def table(self) -> Tensor:
        return self.forward(torch.arange(len(self.content), device=self.content.device))
