"""What should serve, and how each of the operator's commands changes that."""

from typing import Literal

import msgspec
from msgspec.structs import replace

from schemas.errors import StreamrecError

Arm = int | Literal["trending"]

SWITCH_SECONDS = 300.0  # after which a change that a worker has not made is undone
_REMEMBERED = 20


class Plan(msgspec.Struct, frozen=True):
    number: int = 0  # workers report it, and live quality is counted under it
    version: int | None = None
    earlier: tuple[int, ...] = ()  # where rollbacks lead, the first one first
    pinned: bool = False  # against the trainer
    canary: Arm | None = None
    percent: float = 0

    def __str__(self) -> str:
        text = "trending" if self.version is None else f"version {self.version}"
        if self.canary is not None:
            arm = "trending" if self.canary == "trending" else f"version {self.canary}"
            text += f", and {arm} for {self.percent:g}% of the users"
        return text

    @property
    def versions(self) -> list[int]:
        return [each for each in (self.version, self.canary) if isinstance(each, int)]

    def promoted(self, version: int) -> Plan:
        earlier = [each for each in (self.version, *self.earlier) if each not in (None, version)]
        return replace(
            self._without_model_canary(),
            version=version,
            earlier=tuple(earlier[:_REMEMBERED]),
            pinned=self.pinned and version == self.version,
        )

    def rolled_back(self) -> Plan:
        """A second rollback goes further back, never forward to the version that was left."""
        plan = self._without_model_canary()
        if self.earlier:
            return replace(plan, version=self.earlier[0], earlier=self.earlier[1:], pinned=True)
        if plan == self:
            raise StreamrecError("there is no earlier version to roll back to")
        return replace(plan, pinned=True)

    def with_canary(self, arm: Arm, percent: float) -> Plan:
        if self.version is None:
            raise StreamrecError("a canary needs an active version beside it: promote one first")
        if arm == self.version:
            raise StreamrecError(f"version {arm} is the active one, so it cannot be the canary")
        return replace(self, canary=arm if percent else None, percent=percent)

    def _without_model_canary(self) -> Plan:
        """A holdout on trending outlives the versions that it is compared with."""
        return self if self.canary == "trending" else replace(self, canary=None, percent=0)
