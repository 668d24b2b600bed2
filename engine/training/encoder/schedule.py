from dataclasses import dataclass

_WARM_UP = 0.02
_FLAT = 0.2
_PATIENCE = 3
_NOISE = 0.015


@dataclass
class Schedule:
    """Warm-up, a flat stretch, then a linear decay, which is cut short if validation keeps falling.

    A mere plateau is no reason to stop: it is the learning rate's noise, and the decay removes it.
    """

    epochs: int
    decay_from: float
    peak: float = 1.0
    best_quality: float = -1.0
    quality: float = -1.0
    worse_epochs: int = 0

    @classmethod
    def of(cls, epochs: int) -> Schedule:
        return cls(epochs, _FLAT * epochs)

    @property
    def overfitted(self) -> bool:
        """Whether an earlier epoch was clearly better than the latest."""
        return self.quality < (1 - _NOISE) * self.best_quality

    def rate(self, epoch: float) -> float:
        warm_up = (epoch + 0.01) / min(1.0, _WARM_UP * self.epochs)
        return min(
            1.0, warm_up, self.peak * (self.epochs - epoch) / (self.epochs - self.decay_from)
        )

    def observe(self, epochs_done: int, quality: float) -> None:
        self.quality, self.best_quality = quality, max(self.best_quality, quality)
        self.worse_epochs = self.worse_epochs + 1 if self.overfitted else 0
        if self.worse_epochs == _PATIENCE and epochs_done + _PATIENCE < self.epochs:
            self.peak = self.rate(epochs_done)
            self.decay_from, self.epochs = epochs_done, epochs_done + _PATIENCE
