"""Each kind of attention, over whole sequences that are padded on the right."""

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from engine.config import ModelConfig
from engine.model import sparse
from engine.model.attention import Attention
from engine.model.performer import PerformerPass, orthogonal_features


def random_projection(config: ModelConfig) -> Tensor | None:
    """What a kind draws once and then keeps."""
    if config.attention == "performer":
        return orthogonal_features(config)
    if config.attention == "lsh":
        return torch.randn(config.heads, config.head_width, max(1, config.buckets // 2))
    return None


def fresh_attention(
    config: ModelConfig, projection: Tensor, positions: Tensor, real: Tensor | None
) -> Attention:
    if config.attention == "performer":
        return PerformerPass(config, projection, positions)
    return _Softmax(config, projection, real)


class _Softmax:
    def __init__(self, config: ModelConfig, planes: Tensor, real: Tensor | None) -> None:
        self.config, self.planes, self.real = config, planes, real

    def outputs(self, layer: int) -> None:
        return None

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        config = self.config
        if config.objective == "masked":
            visible = None if self.real is None else self.real[:, None, None]
            return scaled_dot_product_attention(query, key, value, visible, scale=1.0)
        match config.attention:
            case "anchors":
                return sparse.anchored(
                    query, key, value, config.block, -(-config.window // config.anchors)
                )
            case "block_sparse":
                return sparse.block_sparse(query, key, value, config.block, config.window)
            case "lsh":
                return sparse.hashed(query, key, value, config.block, self.planes)
        if config.is_sliding and key.shape[2] > config.window:
            return sparse.windowed(query, key, value, config.window)
        return scaled_dot_product_attention(query, key, value, is_causal=True, scale=1.0)
