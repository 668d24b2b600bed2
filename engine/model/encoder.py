"""The causal Transformer over a user's events."""

import torch
from torch import Tensor, nn

from engine.config import ModelConfig
from engine.features import GAP_BUCKETS, TOKEN_GAP, TOKEN_TYPE, TOKEN_TYPES
from engine.model.attention import Attention
from engine.model.dropout import SlicedDropout
from engine.model.rotary import Rotary, Rotation


class Block(nn.Module):
    """Pre-norm gated attention, then SwiGLU. It starts as the identity."""

    def __init__(self, config: ModelConfig, layer: int, dropout: float) -> None:
        super().__init__()
        width = config.width
        self.config, self.layer = config, layer
        self.attention_norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.attention_gate = nn.Linear(width, width, bias=False)
        self.attention_out = nn.Linear(width, width, bias=False)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.gate = nn.Linear(width, 2 * width, bias=False)
        self.up = nn.Linear(width, 2 * width, bias=False)
        self.down = nn.Linear(2 * width, width, bias=False)
        self.dropout = SlicedDropout(dropout)
        nn.init.zeros_(self.attention_out.weight)
        nn.init.zeros_(self.down.weight)

    def forward(
        self, x: Tensor, rotation: Rotation, attention: Attention
    ) -> tuple[Tensor, Rotation]:
        normed = self.attention_norm(x)
        key = self._by_head(rotation.apply(self.key(normed)))
        value = self._by_head(self.value(normed))
        if last := attention.outputs(self.layer):
            x, normed, rotation = x[:, -last:], normed[:, -last:], rotation.last(last)
        query = self._by_head(rotation.apply(self.query(normed))) * self.config.head_width**-0.5
        attended = attention(self.layer, query, key, value).transpose(1, 2).reshape_as(x)
        gated = attended * torch.sigmoid(self.attention_gate(normed))
        x = x + self.dropout(self.attention_out(gated))

        normed = self.feed_forward_norm(x)
        hidden = nn.functional.silu(self.gate(normed)) * self.up(normed)
        return x + self.dropout(self.down(hidden)), rotation

    def _by_head(self, x: Tensor) -> Tensor:
        return x.view(x.size(0), -1, self.config.heads, self.config.head_width).transpose(1, 2)


class Encoder(nn.Module):
    def __init__(self, config: ModelConfig, dropout: float = 0.0) -> None:
        super().__init__()
        self.config = config
        self.types = nn.Embedding(TOKEN_TYPES, config.width)
        self.gaps = nn.Embedding(GAP_BUCKETS, config.width)
        self.input_norm = nn.LayerNorm(config.width)
        self.input_dropout = SlicedDropout(min(dropout + 0.1, 2 * dropout, 0.95))
        self.rotary = Rotary(config)
        self.blocks = nn.ModuleList(Block(config, layer, dropout) for layer in range(config.layers))
        self.output_norm = nn.LayerNorm(config.width)
        # A type or a gap that training never saw then changes nothing.
        nn.init.zeros_(self.types.weight)
        nn.init.zeros_(self.gaps.weight)

    def forward(
        self, item_vectors: Tensor, tokens: Tensor, positions: Tensor, attention: Attention
    ) -> Tensor:
        """The user's vector after each token: [batch, tokens, width], like `item_vectors`."""
        context = self.types(tokens[..., TOKEN_TYPE]) + self.gaps(tokens[..., TOKEN_GAP])
        x = self.input_dropout(self.input_norm(item_vectors) + context)
        rotation = self.rotary(positions)
        for block in self.blocks:
            x, rotation = block(x, rotation, attention)
        user_vectors: Tensor = self.output_norm(x)
        return user_vectors
