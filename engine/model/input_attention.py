"""The default encoder, in which every layer attends over the window's input vectors.

Those are table look-ups, mixed with their predecessors. So a user's vector needs only the newest
token to go through the layers, and there is nothing to cache.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, embedding, linear, pad

from engine.config import MIXED_PREDECESSORS, ModelConfig
from engine.features import TOKEN_ITEM, UNKNOWN, Layout
from engine.model.block import Block
from engine.model.encoder import Encoder
from engine.model.sparse import MASKED

_STEEPEST_SLOPE, _FLATTEST_SLOPE = 1.0, 0.25  # with which a head starts to prefer recent tokens


class InputAttentionBlock(Block):
    """In place of positions, a logit gains a learned term for the token's distance."""

    query: nn.Linear

    def __init__(self, config: ModelConfig, dropout: float) -> None:
        super().__init__(config, dropout)
        heads, window = config.heads, config.window
        slopes = torch.logspace(math.log2(_STEEPEST_SLOPE), math.log2(_FLATTEST_SLOPE), heads, 2)
        biases = -slopes[:, None, None] * torch.arange(window).log1p()
        self.distance_biases = nn.Parameter(biases)  # [heads, 1, window]
        self.distance_vectors = nn.Parameter(torch.zeros(heads, config.head_width, window))

    def forward(self, x: Tensor, memory: Tensor, distances: Tensor, mask: Tensor) -> Tensor:
        """For every token at once. `distances` and `mask` are [tokens, tokens]."""
        normed = self.normed(x)
        query = self.by_head(self.query(normed)) * self.config.head_width**-0.5
        by_distance = query @ self.distance_vectors + self.distance_biases
        logits = query @ self.by_head(self.key(memory)).transpose(2, 3)
        logits = logits + by_distance.gather(3, distances.expand_as(logits)) + mask
        attended = torch.softmax(logits, -1) @ self.by_head(self.value(memory))
        return self.after_attention(x, normed, attended.transpose(1, 2).reshape_as(x))

    def newest(self, x: Tensor, memory: Tensor, mask: Tensor) -> Tensor:
        """The same for the last token alone, with no projection of the memory.

        The key's projection folds into the query's, and the value's follows the weighted sum.
        `x` is [batch, 1, width], `memory` [batch, 1, window, width], `mask` [batch, 1, 1, window].
        """
        config, normed = self.config, self.normed(x)
        heads, width, window = config.heads, config.width, config.window
        queries = self.query.weight.view(heads, -1, width) * config.head_width**-0.5
        to_probes = self.key.weight.view(heads, -1, width).transpose(1, 2) @ queries
        to_distances = self.distance_vectors.flip(2).transpose(1, 2) @ queries
        biases = self.distance_biases.flip(2).flatten()
        values = self.value.weight.view(heads, -1, 1, width)
        own_head = torch.eye(heads, device=x.device).view(heads, 1, heads, 1)

        probes = linear(normed, to_probes.flatten(0, 1)).view(-1, heads, 1, width)
        by_distance = linear(normed, to_distances.flatten(0, 1), biases).view(-1, heads, 1, window)
        weights = torch.softmax(probes @ memory.transpose(2, 3) + by_distance + mask, -1)
        mixtures = (weights @ memory).view(-1, 1, heads * width)
        attended = linear(mixtures, (values * own_head).view(width, heads * width))
        return self.after_attention(x, normed, attended)


class InputAttentionEncoder(Encoder):
    own_weight: Tensor

    def __init__(
        self, config: ModelConfig, layout: Layout, dropout: float, checkpointing: bool
    ) -> None:
        super().__init__(config, layout, dropout, checkpointing)
        # The weights of an input vector's predecessors, the oldest first.
        self.mixing = nn.Parameter(torch.zeros(MIXED_PREDECESSORS, config.width))
        self.register_buffer("own_weight", torch.ones(1, config.width), persistent=False)
        self.blocks = nn.ModuleList(
            InputAttentionBlock(config, dropout) for _ in range(config.layers)
        )

    def afresh(
        self,
        item_vectors: Tensor,
        tokens: Tensor,
        real: Tensor | None = None,
        hidden: Tensor | None = None,
    ) -> Tensor:
        inputs = self.input_dropout(self.input_vectors(item_vectors, tokens))
        x = memory = self._mixed(pad(inputs, (0, 0, MIXED_PREDECESSORS, 0)))
        places = torch.arange(tokens.size(1), device=tokens.device)
        distances = places[:, None] - places
        mask = torch.where((distances >= 0) & (distances < self.config.window), 0.0, MASKED)
        for block in self.blocks:
            x = self.run_block(block, x, memory, distances.clamp(0, self.config.window - 1), mask)
        return self.in_situation(self.output_norm(x), tokens)

    def serving_table(self, item_vectors: Tensor) -> Tensor:
        normed: Tensor = self.input_norm(item_vectors)
        return normed

    def newest(self, tokens: Tensor, positions: Tensor, table: Tensor) -> Tensor:
        """Takes exactly as many tokens as it reaches."""
        is_real = positions >= 0
        inputs = embedding(tokens[..., TOKEN_ITEM], table) + self._contexts(tokens, is_real, table)
        memory = self._mixed(inputs)
        mask = torch.where(is_real[:, None, None, MIXED_PREDECESSORS:], 0.0, MASKED)
        x, memory = memory[:, -1:], memory.unsqueeze(1)
        for block in self.blocks:
            assert isinstance(block, InputAttentionBlock)
            x = block.newest(x, memory, mask)
        return self.in_situation(self.output_norm(x).flatten(1), tokens[:, -1])

    def _mixed(self, inputs: Tensor) -> Tensor:
        """Adds to each input vector its predecessors, and drops the first, which lack some."""
        taps = torch.cat([self.mixing, self.own_weight])
        kernel = taps.t().reshape(self.config.width, 1, 1, MIXED_PREDECESSORS + 1)
        # As a depthwise convolution of an image, for which every back end has a fast kernel.
        mixed = conv2d(inputs.unsqueeze(1).permute(0, 3, 1, 2), kernel, groups=self.config.width)
        return mixed.permute(0, 2, 3, 1).flatten(1, 2).to(inputs.dtype)

    def _contexts(self, tokens: Tensor, is_real: Tensor, table: Tensor) -> Tensor:
        """Returns the sum of each token's features, in one look-up from all their combinations.

        For padding, which holds the unknown item, it returns what cancels that item's vector.
        """
        sums, rows = torch.zeros_like(self.mixing[:1]), torch.zeros_like(tokens[..., TOKEN_ITEM])
        for name, values in self.layout.token_features.items():
            sums = (sums.unsqueeze(1) + self.get_parameter(f"{name}.weight")).flatten(0, 1)
            rows = rows * values + tokens[..., self.layout.token_column(name)]
        with_padding = torch.cat([-table[UNKNOWN : UNKNOWN + 1], sums])
        return embedding(rows + is_real.to(rows.dtype), with_padding)
