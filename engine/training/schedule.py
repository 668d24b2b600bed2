from dataclasses import dataclass

_WARM_UP = 0.02
_FLAT = 0.4
_PATIENCE = 3
_NOISE = 0.01


@dataclass
class Schedule:
    """Warm-up, a flat stretch, then a linear decay that starts early if validation stalls."""

    epochs: int
    decay_from: float
    best_quality: float = -1.0
    quality: float = -1.0
    stalled: int = 0

    @classmethod
    def of(cls, epochs: int) -> "Schedule":
        return cls(epochs, _FLAT * epochs)

    @property
    def overfitted(self) -> bool:
        """Whether an earlier epoch was clearly better than the latest."""
        return self.quality < (1 - _NOISE) * self.best_quality

    def rate(self, epoch: float) -> float:
        warm_up = (epoch + 0.01) / min(1.0, _WARM_UP * self.epochs)
        return min(1.0, warm_up, (self.epochs - epoch) / (self.epochs - self.decay_from))

    def observe(self, epochs_done: int, quality: float) -> None:
        self.stalled = 0 if quality > self.best_quality else self.stalled + 1
        self.quality, self.best_quality = quality, max(self.best_quality, quality)
        if self.stalled >= _PATIENCE and epochs_done < self.decay_from:
            self.decay_from = epochs_done
            self.epochs = min(self.epochs, 2 * epochs_done)
