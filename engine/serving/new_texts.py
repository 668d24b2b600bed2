"""Encodes the texts of items that a model was not trained on."""

from collections.abc import Iterable, Sequence

from engine.arrays import Ints
from engine.text.encoder import TextEncoder
from engine.text.item_text import ItemText

_REMEMBERED = 10_000


class NewTexts:
    """A sentence model takes milliseconds for an item, so another thread can work ahead."""

    def __init__(self, encoder: TextEncoder) -> None:
        self._encoder = encoder
        self._prepared: dict[tuple[str, int], Ints] = {}

    def prepare(self, texts: Iterable[tuple[str, ItemText]]) -> None:
        """Takes item ids with their texts."""
        wanted = {(item_id, text.digest): text for item_id, text in texts}
        vectors = self._encoder.encode(list(wanted.values()))
        kept = self._prepared if len(self._prepared) < _REMEMBERED else {}
        self._prepared = kept | dict(zip(wanted, vectors, strict=True))

    def vectors(self, texts: Sequence[tuple[str, ItemText]]) -> list[Ints]:
        keys, prepared = [(item_id, text.digest) for item_id, text in texts], self._prepared
        missing = {
            key: text for key, (_, text) in zip(keys, texts, strict=True) if key not in prepared
        }
        made = dict(zip(missing, self._encoder.encode(list(missing.values())), strict=True))
        return [made[key] if key in made else prepared[key] for key in keys]
