"""The encoders in which each layer attends over the outputs of the layer below."""

import torch
from torch import Tensor, nn

from engine.config import ModelConfig
from engine.features import TOKEN_ITEM, Layout
from engine.model.attention import Attention, LastTokenAttention
from engine.model.block import Block
from engine.model.encoder import Encoder
from engine.model.fresh import fresh_attention, random_projection
from engine.model.performer import PerformerPass
from engine.model.positions import Rotation, position_encoding


class SelfAttentionBlock(Block):
    def __init__(self, config: ModelConfig, layer: int, dropout: float) -> None:
        super().__init__(config, dropout)
        self.layer = layer

    def forward(
        self, x: Tensor, rotation: Rotation, attention: Attention
    ) -> tuple[Tensor, Rotation]:
        normed = self.normed(x)
        key = self.by_head(rotation.apply(self.key(normed)))
        value = self.by_head(self.value(normed))
        if last := attention.outputs(self.layer):
            x, normed, rotation = x[:, -last:], normed[:, -last:], rotation.last(last)
        query = self.by_head(rotation.apply(self.query(normed))) if self.query else key
        attended = attention(self.layer, query * self.config.head_width**-0.5, key, value)
        return self.after_attention(x, normed, attended.transpose(1, 2).reshape_as(x)), rotation


class SelfAttentionEncoder(Encoder):
    projection: Tensor

    def __init__(
        self, config: ModelConfig, layout: Layout, dropout: float, checkpointing: bool
    ) -> None:
        super().__init__(config, layout, dropout, checkpointing)
        is_masked = config.objective == "masked"
        self.mask = nn.Parameter(torch.randn(config.width)) if is_masked else None
        self.positions = position_encoding(config)
        self.register_buffer("projection", random_projection(config))
        self.blocks = nn.ModuleList(
            SelfAttentionBlock(config, layer, dropout) for layer in range(config.layers)
        )

    def forward(
        self,
        item_vectors: Tensor,
        tokens: Tensor,
        positions: Tensor,
        attention: Attention,
        hidden: Tensor | None = None,
    ) -> Tensor:
        x = self.input_vectors(item_vectors, tokens)
        if hidden is not None and self.mask is not None:
            x = torch.where(hidden.unsqueeze(2), self.mask, x)
        x, rotation = self.positions(self.input_dropout(x), positions)
        for block in self.blocks:
            x, rotation = self.run_block(block, x, rotation, attention)
        user_vectors: Tensor = self.output_norm(x)
        return user_vectors

    def afresh(
        self,
        item_vectors: Tensor,
        tokens: Tensor,
        real: Tensor | None = None,
        hidden: Tensor | None = None,
    ) -> Tensor:
        positions = torch.arange(tokens.shape[1], device=tokens.device).unsqueeze(0)
        attention = fresh_attention(self.config, self.projection, positions, real)
        vectors = self.forward(item_vectors, tokens, positions, attention, hidden)
        return self.in_situation(vectors, tokens)

    def newest(self, tokens: Tensor, positions: Tensor, table: Tensor) -> Tensor:
        config, lookup = self.config, nn.functional.embedding
        if config.is_sliding:
            attention: Attention = (
                PerformerPass(config, self.projection, positions)
                if config.attention == "performer"
                else LastTokenAttention(config, positions)
            )
            items = lookup(tokens[..., TOKEN_ITEM], table)
            vectors = self.forward(items, tokens, positions, attention)
            return self.in_situation(vectors[:, -1], tokens[:, -1])
        # The others count positions from the window's first token, so the padding goes right.
        count, lengths = tokens.size(1), (positions >= 0).sum(1)
        places = (torch.arange(count, device=tokens.device) + count - lengths[:, None]) % count
        tokens = tokens.gather(1, places.unsqueeze(2).expand_as(tokens))
        return self.after(lookup(tokens[..., TOKEN_ITEM], table), tokens, lengths)
