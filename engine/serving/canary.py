"""A second arm for a sticky share of the users."""

from dataclasses import dataclass
from hashlib import blake2b

from engine.serving.model import ServedModel
from schemas.recommendation import TRENDING


@dataclass(frozen=True)
class Canary:
    model: ServedModel | None  # None serves trending, as a holdout
    percent: float

    @property
    def name(self) -> str:
        return self.model.version if self.model else TRENDING

    def takes(self, user_id: str) -> bool:
        """A larger share keeps the users of a smaller one. Each canary draws its own users."""
        digest = blake2b(f"{self.name}:{user_id}".encode(), digest_size=4).digest()
        return int.from_bytes(digest) < self.percent / 100 * 2**32
