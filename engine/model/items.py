import torch
from torch import Tensor, nn

from engine.features import TEXT_STEPS, UNKNOWN

_ITEMS_AT_ONCE = 65_536


class ItemEmbedding(nn.Module):
    """An item's vector: its id's plus its labels' and its text's. Input and output share it."""

    content: Tensor
    content_weights: Tensor
    text: Tensor

    def __init__(self, content: Tensor, text: Tensor, width: int, sparse: bool = False) -> None:
        """`content` is [items, labels], padded. `text` may have no columns."""
        super().__init__()
        self.ids = nn.Embedding(len(content), width, sparse=sparse)
        self.labels = nn.EmbeddingBag(int(content.max()) + 1, width, mode="sum", sparse=sparse)
        nn.init.normal_(self.ids.weight, std=0.02)
        nn.init.normal_(self.labels.weight, std=0.02)
        present = (content != UNKNOWN).float()
        self.register_buffer("content", content)
        weights = present / present.sum(1, keepdim=True).clamp(min=1).sqrt()
        self.register_buffer("content_weights", weights, persistent=False)
        self.register_buffer("text", text, persistent=False)
        self.from_text = nn.Parameter(torch.zeros(text.shape[1], width)) if text.shape[1] else None

    def forward(self, items: Tensor) -> Tensor:
        content = self.labels(self.content[items], per_sample_weights=self.content_weights[items])
        vectors: Tensor = self.ids(items) + content
        if self.from_text is not None:
            vectors = vectors + (self.text[items] / TEXT_STEPS @ self.from_text).to(vectors.dtype)
        return vectors

    @torch.no_grad()
    def table(self) -> Tensor:
        items = torch.arange(len(self.content), device=self.content.device)
        return torch.cat(list(map(self.forward, items.split(_ITEMS_AT_ONCE))))
