"""What every Transformer over a user's events shares: its inputs and its outputs."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from engine.config import ModelConfig
from engine.features import Layout
from engine.model.dropout import SlicedDropout
from engine.model.norms import norm
from engine.model.situation import SituationEmbedding


class Encoder(nn.Module):
    blocks: nn.ModuleList

    def __init__(
        self, config: ModelConfig, layout: Layout, dropout: float, checkpointing: bool
    ) -> None:
        super().__init__()
        self.config, self.layout, self.checkpointing = config, layout, checkpointing
        for name, values in layout.token_features.items():
            # A value that training never saw then changes nothing.
            zeros, absent = torch.zeros(values, config.width), 0 if name == "amounts" else None
            self.add_module(name, nn.Embedding.from_pretrained(zeros, False, padding_idx=absent))
        # A hidden token's situation would be the target's, which serving does not know.
        self.situation = None
        if layout.situations and config.objective == "causal":
            self.situation = SituationEmbedding(layout.situation_values, 2 * config.width)
        self.input_norm = norm(config)
        self.input_dropout = SlicedDropout(min(dropout + 0.1, 2 * dropout, 0.95))
        self.output_norm = norm(config)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def input_vectors(self, item_vectors: Tensor, tokens: Tensor) -> Tensor:
        """Returns [batch, tokens, width]: each item's normed vector plus one for each feature."""
        x: Tensor = self.input_norm(item_vectors)
        for name in self.layout.token_features:
            x = x + self.get_submodule(name)(tokens[..., self.layout.token_column(name)])
        return x

    def in_situation(self, vectors: Tensor, tokens: Tensor) -> Tensor:
        """Scales and shifts the user's vector after each token by that token's situation."""
        if self.situation is None:
            return vectors
        scale, shift = self.situation(tokens[..., self.layout.first_situation_column :]).split(
            [self.config.width] * 2, -1
        )
        moved: Tensor = vectors + vectors * scale + shift
        return moved

    def run_block(self, block: Callable[..., Any], *arguments: Any) -> Any:
        if self.checkpointing and self.training:
            return checkpoint(block, *arguments, use_reentrant=False)
        return block(*arguments)

    def afresh(
        self,
        item_vectors: Tensor,
        tokens: Tensor,
        real: Tensor | None = None,
        hidden: Tensor | None = None,
    ) -> Tensor:
        """Returns the user's vector after each token: [batch, tokens, width], like `item_vectors`.

        Padding follows the `real` tokens. Under the masked objective each vector is instead a
        guess at a `hidden` token.
        """
        raise NotImplementedError

    def after(self, item_vectors: Tensor, tokens: Tensor, lengths: Tensor) -> Tensor:
        """Returns [batch, width]: each user's vector after the last of so many tokens."""
        last, real, hidden = lengths[:, None] - 1, None, None
        if self.config.objective == "masked":  # the next item is a hidden token after them
            item_vectors, tokens = (torch.cat([x, x[:, :1]], 1) for x in (item_vectors, tokens))
            last, places = last + 1, torch.arange(tokens.size(1), device=tokens.device)
            real, hidden = places <= last, places == last
        vectors = self.afresh(item_vectors, tokens, real, hidden)
        index = last.long().unsqueeze(2).expand(-1, 1, self.config.width)
        return vectors.gather(1, index).squeeze(1)

    def serving_table(self, item_vectors: Tensor) -> Tensor:
        """Returns the items as `newest` takes them."""
        return item_vectors

    def newest(self, tokens: Tensor, positions: Tensor, table: Tensor) -> Tensor:
        """Returns [batch, width]: each user's vector after the last token, as it is served.

        Padding is zeros on the left, at positions below 0.
        """
        raise NotImplementedError
