import hashlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch

from engine.arrays import Array
from engine.config import Config
from engine.training.encoder import parallel


class Checkpoint:
    """The encoder's training after its last whole epoch, for one config and one data set."""

    def __init__(self, path: Path | None, config: Config, *data: Array) -> None:
        digest = hashlib.blake2b(
            msgspec.json.encode([config.model, config.training, config.scheduled_sampling])
        )
        for array in data:
            digest.update(np.ascontiguousarray(array).data)
        self._path, self._fingerprint = path, digest.hexdigest()

    def load(self) -> dict[str, Any] | None:
        if not self._path or not self._path.exists():
            return None
        saved: dict[str, Any] = torch.load(self._path, map_location="cpu", weights_only=True)
        return saved if saved["fingerprint"] == self._fingerprint else None

    def save(self, state: dict[str, Any]) -> None:
        if self._path and parallel.rank() == 0:
            partial = self._path.with_suffix(".partial")
            torch.save(state | {"fingerprint": self._fingerprint}, partial)
            partial.replace(self._path)
