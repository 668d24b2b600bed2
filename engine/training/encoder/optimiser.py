"""Muon for the blocks' matrices and AdamW for the rest, under one learning-rate factor."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from engine.config import TrainingConfig
from engine.model.encoder import Encoder
from engine.model.items import ItemEmbedding
from engine.training.encoder.parallel import placed_like, whole

_MUON_RATE_RATIO = 10 / 3
_MOMENTUM = 0.95
_MAX_GRADIENT_NORM = 5.0


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum, on all matrices of one shape at once and in float32.

    `torch.optim.Muon` works in bfloat16, which takes most processors longer than the batch itself.
    """

    def __init__(self, matrices: list[nn.Parameter], rate: float, weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            matrices = group["params"]
            gradients = torch.stack([whole(matrix.grad) for matrix in matrices])
            momentum = self.state[matrices[0]].setdefault("momentum", torch.zeros_like(gradients))
            momentum.lerp_(gradients, 1 - _MOMENTUM)
            updates = _orthogonalised(gradients.lerp(momentum, _MOMENTUM))
            rows, columns = matrices[0].shape
            rate = group["lr"] * max(1, rows / columns) ** 0.5
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(
                    placed_like(update, matrix), alpha=rate
                )


def _orthogonalised(x: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring every singular value near 1."""
    if x.shape[1] > x.shape[2]:
        return _orthogonalised(x.mT).mT
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = 3.4445 * x + (-4.775 * gram + 2.0315 * gram @ gram) @ x
    return x


class Optimiser:
    def __init__(self, items: ItemEmbedding, encoder: Encoder, config: TrainingConfig) -> None:
        rate, decay = config.learning_rate, config.weight_decay or 0
        matrices = [weight for weight in encoder.blocks.parameters() if weight.ndim == 2]
        rest = [weight for weight in encoder.parameters() if not any(weight is m for m in matrices)]
        embeddings = [items.ids.weight, items.labels.weight]
        if items.from_text is not None:  # whose gradient is never sparse
            (rest if items.ids.sparse else embeddings).append(items.from_text)
        self._dense = matrices + rest + ([] if items.ids.sparse else embeddings)
        self.parts: list[torch.optim.Optimizer] = [
            Muon(matrices, rate * _MUON_RATE_RATIO, decay),
            torch.optim.AdamW(rest, rate, (0.9, 0.98), weight_decay=0, fused=True),
            torch.optim.SparseAdam(embeddings, rate, (0.9, 0.98))
            if items.ids.sparse
            else torch.optim.AdamW(embeddings, rate, (0.9, 0.98), weight_decay=decay, fused=True),
        ]

    def state(self) -> list[dict[str, Any]]:
        """Whole, however the weights are sharded."""
        return [whole(part.state_dict()) for part in self.parts]

    def restore(self, states: list[dict[str, Any]]) -> None:
        for part, state in zip(self.parts, states, strict=True):
            weights = [weight for group in part.param_groups for weight in group["params"]]
            own = {
                number: {
                    name: placed_like(x, weights[number]) if torch.is_tensor(x) else x
                    for name, x in values.items()
                }
                for number, values in state["state"].items()
            }
            part.load_state_dict(part.state_dict() | {"state": own})

    def step(self, rate_factor: float) -> None:
        nn.utils.clip_grad_norm_(self._dense, _MAX_GRADIENT_NORM)
        for part in self.parts:
            for group in part.param_groups:
                group["lr"] = part.defaults["lr"] * rate_factor
            part.step()
            part.zero_grad()
