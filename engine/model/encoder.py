"""The Transformer over a user's events."""

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from engine.config import ModelConfig
from engine.features import GAP_BUCKETS, TOKEN_GAP, TOKEN_TYPE, TOKEN_TYPES
from engine.model.attention import Attention
from engine.model.dropout import SlicedDropout
from engine.model.feed_forward import feed_forward
from engine.model.fresh import fresh_attention, random_projection
from engine.model.norms import norm
from engine.model.positions import Rotation, position_encoding


class Block(nn.Module):
    """Gated attention, then a feed-forward layer. Both start by adding nothing."""

    def __init__(self, config: ModelConfig, layer: int, dropout: float) -> None:
        super().__init__()
        width = config.width
        self.config, self.layer, self.norms_first = config, layer, config.norm_position == "pre"
        self.attention_norm = norm(config)
        # Hashing finds a query's keys only if the two are one.
        self.query = None if config.attention == "lsh" else nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.attention_gate = nn.Linear(width, width, bias=False)
        self.attention_out = nn.Linear(width, width, bias=False)
        self.feed_forward_norm = norm(config)
        self.feed_forward = feed_forward(config)
        self.dropout = SlicedDropout(dropout)
        nn.init.zeros_(self.attention_out.weight)
        nn.init.zeros_(self.feed_forward.down.weight)

    def forward(
        self, x: Tensor, rotation: Rotation, attention: Attention
    ) -> tuple[Tensor, Rotation]:
        normed = self.attention_norm(x) if self.norms_first else x
        key = self._by_head(rotation.apply(self.key(normed)))
        value = self._by_head(self.value(normed))
        if last := attention.outputs(self.layer):
            x, normed, rotation = x[:, -last:], normed[:, -last:], rotation.last(last)
        query = self._by_head(rotation.apply(self.query(normed))) if self.query else key
        attended = attention(self.layer, query * self.config.head_width**-0.5, key, value)
        gated = attended.transpose(1, 2).reshape_as(x) * torch.sigmoid(self.attention_gate(normed))
        x = x + self.dropout(self.attention_out(gated))

        if self.norms_first:
            return x + self.dropout(self.feed_forward(self.feed_forward_norm(x))), rotation
        x = self.attention_norm(x)
        return self.feed_forward_norm(x + self.dropout(self.feed_forward(x))), rotation

    def _by_head(self, x: Tensor) -> Tensor:
        return x.view(x.size(0), -1, self.config.heads, self.config.head_width).transpose(1, 2)


class Encoder(nn.Module):
    projection: Tensor

    def __init__(
        self, config: ModelConfig, dropout: float = 0.0, checkpointing: bool = False
    ) -> None:
        super().__init__()
        self.config, self.checkpointing = config, checkpointing
        self.types = nn.Embedding(TOKEN_TYPES, config.width)
        self.gaps = nn.Embedding(GAP_BUCKETS, config.width)
        self.mask = (
            nn.Parameter(torch.randn(config.width)) if config.objective == "masked" else None
        )
        self.input_norm = norm(config)
        self.input_dropout = SlicedDropout(min(dropout + 0.1, 2 * dropout, 0.95))
        self.positions = position_encoding(config)
        self.register_buffer("projection", random_projection(config))
        self.blocks = nn.ModuleList(Block(config, layer, dropout) for layer in range(config.layers))
        self.output_norm = norm(config)
        # A type or a gap that training never saw then changes nothing.
        nn.init.zeros_(self.types.weight)
        nn.init.zeros_(self.gaps.weight)

    def forward(
        self,
        item_vectors: Tensor,
        tokens: Tensor,
        positions: Tensor,
        attention: Attention,
        hidden: Tensor | None = None,
    ) -> Tensor:
        """The user's vector after each token: [batch, tokens, width], like `item_vectors`.

        Under the masked objective it is instead a guess at each `hidden` token.
        """
        context = self.types(tokens[..., TOKEN_TYPE]) + self.gaps(tokens[..., TOKEN_GAP])
        x = self.input_norm(item_vectors) + context
        if hidden is not None and self.mask is not None:
            x = torch.where(hidden.unsqueeze(2), self.mask, x)
        x, rotation = self.positions(self.input_dropout(x), positions)
        for block in self.blocks:
            if self.checkpointing and self.training:
                x, rotation = checkpoint(block, x, rotation, attention, use_reentrant=False)
            else:
                x, rotation = block(x, rotation, attention)
        user_vectors: Tensor = self.output_norm(x)
        return user_vectors

    def afresh(
        self,
        item_vectors: Tensor,
        tokens: Tensor,
        real: Tensor | None = None,
        hidden: Tensor | None = None,
    ) -> Tensor:
        """Of sequences from their first tokens, without a cache. Padding follows the `real`."""
        positions = torch.arange(tokens.shape[1], device=tokens.device).unsqueeze(0)
        attention = fresh_attention(self.config, self.projection, positions, real)
        return self.forward(item_vectors, tokens, positions, attention, hidden)

    def after(self, item_vectors: Tensor, tokens: Tensor, lengths: Tensor) -> Tensor:
        """[batch, width]: each user's vector after the last of so many tokens."""
        last, real, hidden = lengths[:, None] - 1, None, None
        if self.mask is not None:  # the next item is a hidden token after them
            item_vectors, tokens = (torch.cat([x, x[:, :1]], 1) for x in (item_vectors, tokens))
            last, places = last + 1, torch.arange(tokens.size(1), device=tokens.device)
            real, hidden = places <= last, places == last
        vectors = self.afresh(item_vectors, tokens, real, hidden)
        index = last.long().unsqueeze(2).expand(-1, 1, self.config.width)
        return vectors.gather(1, index).squeeze(1)
