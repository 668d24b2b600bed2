"""Gives each item's text a unit vector of `TEXT_WIDTH` bytes, whatever it is made from."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Literal

import numpy as np

from engine.arrays import Floats, Ints
from engine.features import TEXT_STEPS, TEXT_WIDTH
from engine.text.item_text import ItemText
from engine.text.ngrams import ngram_vectors
from engine.text.sentence_model import SentenceModel

TextSource = Literal["n-grams", "sentence model", "embedding"]

_DESCRIPTION_WEIGHT = 0.6  # against the title's 1
_ITEMS_AT_ONCE = 8192


@dataclass(frozen=True)
class TextEncoder:
    source: TextSource
    # For n-grams, each one's weight. Otherwise a projection, whose last row is an offset.
    weights: Floats
    model: SentenceModel | None = None

    def encode(self, texts: Sequence[ItemText]) -> Ints:
        """An item that lacks what this encoder reads gets zeros."""
        parts = [self._vectors(part) for part in batched(texts, _ITEMS_AT_ONCE)]
        return np.concatenate([np.empty((0, TEXT_WIDTH), np.int8), *parts])

    def _vectors(self, texts: Sequence[ItemText]) -> Ints:
        if self.source == "n-grams":
            titles = ngram_vectors([text.title for text in texts], self.weights)
            descriptions = ngram_vectors([text.description for text in texts], self.weights)
            vectors = unit(titles) + _DESCRIPTION_WEIGHT * unit(descriptions)
        else:
            vectors = np.zeros((len(texts), TEXT_WIDTH), np.float32)
            rows, dense = dense_vectors(texts, self.model, len(self.weights) - 1)
            if rows:
                vectors[rows] = dense @ self.weights[:-1] + self.weights[-1]
        return np.rint(TEXT_STEPS * unit(vectors)).astype(np.int8)


def dense_vectors(
    texts: Sequence[ItemText], model: SentenceModel | None, length: int
) -> tuple[list[int], Floats]:
    """Returns the rows that have words for a model, or else an embedding of this length."""
    if model:
        rows = [row for row, text in enumerate(texts) if text.words]
        vectors = model.vectors([texts[row].words for row in rows]) if rows else np.empty((0, 1))
    else:
        given = [text.embedding for text in texts]
        rows = [row for row, own in enumerate(given) if own is not None and len(own) == length]
        vectors = np.array([given[row] for row in rows], np.float64).reshape(-1, length)
    return rows, unit(vectors).astype(np.float32)


def unit(vectors: Floats) -> Floats:
    scaled: Floats = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    return scaled
