import zlib
from typing import NamedTuple

import numpy as np

from engine.arrays import Floats
from schemas.catalogue import Item

NO_TEXT = 0  # as a digest
_READ_CHARACTERS = 1000  # of a description


class ItemText(NamedTuple):
    """The part of an item's record that its text vector is made from."""

    title: str
    description: str
    embedding: Floats | None

    @classmethod
    def of(cls, item: Item) -> ItemText:
        embedding = np.array(item.embedding, np.float32) if item.embedding else None
        return cls(item.title or "", (item.description or "")[:_READ_CHARACTERS], embedding)

    @property
    def words(self) -> str:
        return "\n".join(filter(None, (self.title, self.description)))

    @property
    def digest(self) -> int:
        """Changes with the text, so that no text is encoded twice."""
        numbers = b"" if self.embedding is None else self.embedding.tobytes()
        content = self.words.encode(errors="replace") + numbers
        return zlib.crc32(content) | 1 if content else NO_TEXT
