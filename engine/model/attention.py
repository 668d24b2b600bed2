"""The sliding window with its cache. Tensors are [batch, heads, tokens, head width]."""

from typing import Protocol

import torch
from torch import Tensor

from engine.config import ModelConfig
from engine.model.sparse import MASKED


class Attention(Protocol):
    def outputs(self, layer: int) -> int | None:
        """For how many of the last tokens the layer's output is needed; None for all."""

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """The attended values. The queries are already scaled."""


def within_window(query_positions: Tensor, key_positions: Tensor, window: int) -> Tensor:
    distance = query_positions.unsqueeze(-1) - key_positions.unsqueeze(-2)
    return (distance >= 0) & (distance < window)


class _CacheFiller:
    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self.entries: list[Tensor] = []

    def remember(self, x: Tensor) -> Tensor:
        """Rounds as the cache does, so that a token looks the same before and after caching."""
        rounded = x.half()
        self.entries.append(rounded[:, :, -self.config.window :])
        return rounded.to(x.dtype)

    def cache_entries(self) -> Tensor:
        """[batch, 2 x layers, heads, latest tokens, head width]: each layer's keys, then values."""
        return torch.stack(self.entries, 1)


class PrefillAttention(_CacheFiller):
    """Only what the last token and the cache need. Padding is on the left, at positions below 0."""

    def __init__(self, config: ModelConfig, positions: Tensor) -> None:
        super().__init__(config)
        visible = within_window(positions, positions, config.window) & (positions >= 0)[:, None]
        self.bias = torch.where(visible, 0.0, MASKED).unsqueeze(1)

    def outputs(self, layer: int) -> int:
        return self.config.reach(self.config.layers - 1 - layer)

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        key, value = self.remember(key), self.remember(value)
        self.bias = self.bias[:, :, -self.outputs(layer) :, -self.outputs(layer - 1) :]
        return torch.softmax(query @ key.transpose(2, 3) + self.bias, -1) @ value


class StepAttention(_CacheFiller):
    """One new token a user, over that user's ring of cached keys and values."""

    def __init__(
        self, config: ModelConfig, positions: Tensor, cache: Tensor, slots: Tensor
    ) -> None:
        super().__init__(config)
        self.cache = cache  # [slots x 2 x layers, heads, window, head width]
        self.first_rows = slots * 2 * config.layers
        ring = torch.arange(config.window, device=positions.device)
        # The new token's own place in the ring still holds the one that has left the window.
        visible = (ring < positions) & (ring != positions % config.window)
        self.bias = torch.where(visible, 0.0, MASKED)[:, None, None]

    def outputs(self, layer: int) -> None:
        return None

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        key, value = self.remember(key), self.remember(value)
        keys = self.cache.index_select(0, self.first_rows + 2 * layer).to(key.dtype)
        values = self.cache.index_select(0, self.first_rows + 2 * layer + 1).to(key.dtype)
        logits = torch.cat(
            [query @ keys.transpose(2, 3) + self.bias, (query * key).sum(-1, keepdim=True)], -1
        )
        earlier, own = torch.softmax(logits, -1).split([self.config.window, 1], -1)
        attended: Tensor = earlier @ values + own * value
        return attended
