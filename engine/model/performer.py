"""Attention through positive orthogonal random features, whose cost is linear in the tokens.

Its running sum decays, which bounds how many of a user's latest tokens matter.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from engine.config import ModelConfig

_CHUNK = 32
_MAX_NORM = 2.0  # the features' variance grows exponentially with it


def orthogonal_features(config: ModelConfig) -> Tensor:
    """[heads, head width, features]: orthogonal in groups, with the lengths of Gaussian vectors."""
    width, groups = config.head_width, -(-config.features // config.head_width)
    bases, triangles = torch.linalg.qr(torch.randn(config.heads, groups, width, width))
    signs = triangles.diagonal(dim1=2, dim2=3).sign()
    bases = bases * signs.unsqueeze(2)  # or they are not uniform
    directions: Tensor = bases.transpose(1, 2).flatten(2)[:, :, : config.features]
    lengths: Tensor = torch.randn(config.heads, width, config.features).norm(dim=1, keepdim=True)
    return (directions * lengths).contiguous()


class PerformerPass:
    """Whole sequences: exactly within a chunk, and through the chunks' sums before it."""

    def __init__(self, config: ModelConfig, projection: Tensor, positions: Tensor) -> None:
        self.config, self.projection, self.decay = config, projection, config.decay
        self.real = (positions >= 0)[:, None, :, None]

    def outputs(self, layer: int) -> None:
        return None

    def featured(self, query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The values get a column of ones, which sums to the softmax's denominator."""
        scale = self.config.head_width**0.25
        queries, keys = self._exponents(query * scale), self._exponents(key / scale)
        return (
            torch.softmax(queries, -1),
            keys.exp() / self.config.features,
            pad(value, (0, 1), value=1),
        )

    def _exponents(self, x: Tensor) -> Tensor:
        squares = (x * x).sum(-1, keepdim=True)
        shrink = (_MAX_NORM**2 / squares.clamp(min=_MAX_NORM**2)).sqrt()
        return (x * shrink) @ self.projection - squares * shrink * shrink / 2

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        query, key, value = self.featured(query, key, value)
        tokens, device = key.size(2), key.device
        padding = (tokens + _CHUNK - 1) // _CHUNK * _CHUNK - tokens
        query, key, value = (
            pad(x, (0, 0, padding, 0)).reshape(x.size(0), x.size(1), -1, _CHUNK, x.size(3))
            for x in (query, key * self.real, value)
        )
        steps = torch.arange(_CHUNK, device=device)
        chunks = torch.arange(key.size(2) + 1, device=device)
        within = (query @ key.transpose(3, 4) * self._fading(steps[:, None] - steps)) @ value
        own = (key * self._fading(_CHUNK - 1 - steps)[:, None]).transpose(3, 4) @ value
        before = self._fading(_CHUNK * (chunks[:, None] - 1 - chunks[:-1])) @ own.flatten(3)
        before = before.reshape(own.size(0), own.size(1), -1, own.size(3), own.size(4))
        sums = within + (query * self._fading(steps + 1)[:, None]) @ before[:, :, :-1]
        sums = sums.flatten(2, 3)[:, :, padding:]
        return sums[..., :-1] / (sums[..., -1:].float() + 1e-12)

    def _fading(self, distances: Tensor) -> Tensor:
        return torch.where(distances >= 0, torch.exp(-self.decay * distances.abs()), 0.0)
