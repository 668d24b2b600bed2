"""The default text vector: TF-IDF over words and short runs of characters, randomly projected.

It needs no vocabulary and no download. A random projection keeps the rare words that tie a series
or a product line together, which a projection on the main components would lose.
"""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from engine.arrays import ByteVector, FloatMatrix, Floats, FloatVector, IntVector, LongVector
from engine.features import TEXT_WIDTH
from engine.loops import compiled, loop

BUCKETS = 1 << 18
_AXES = 4  # of the vector that each n-gram adds to
# An n-gram is a run of characters whose sizes add up to four. A script that is written without
# spaces, as Chinese is, has characters of size two.
_GRAM_SIZE, _SEPARATOR, _LETTER, _UNSPACED = 4, 0, 1, 2
_UNSPACED_RANGES = ((0x0E00, 0x10A0), (0x1780, 0x1800), (0x2E80, 0xA500), (0xAC00, 0xFB00))
_TABLE_END = 0x10000  # later characters are mostly ideographs and emoji
_SPACE = ord(" ")
_SEED, _WORD_SEED = 0x811C9DC5, 0x01234567
_OF_ONE_ITEM = 0.5  # the weight of an n-gram that only one item has, against its rarity


class _Texts(NamedTuple):
    characters: IntVector  # each text's, between two spaces
    ends: LongVector
    sizes: ByteVector  # of each character in the table
    found: IntVector  # room for one text's buckets
    last_text: IntVector  # for each bucket, the last text that had it, counted from 1


def rarities(texts: Sequence[str]) -> Floats:
    """Returns each bucket's inverse document frequency, or 0 for one that no text has."""
    counts = np.zeros(BUCKETS, np.int32)
    _count_texts(_prepared(texts), counts)
    weights = np.log((1 + len(texts)) / np.maximum(counts, 1)) * (counts > 0)
    return np.where(counts == 1, _OF_ONE_ITEM * weights, weights).astype(np.float32)


def ngram_vectors(texts: Sequence[str], weights: Floats) -> Floats:
    if len(weights) != BUCKETS:
        raise ValueError("each bucket needs one weight")
    vectors = np.zeros((len(texts), TEXT_WIDTH), np.float32)
    _project(_prepared(texts), weights, vectors)
    return vectors


@cache
def _character_sizes() -> ByteVector:
    is_in_word = [unicodedata.category(chr(code))[0] in "LNM" for code in range(_TABLE_END)]
    sizes = np.array(is_in_word, np.uint8) * np.uint8(_LETTER)
    for start, end in _UNSPACED_RANGES:
        sizes[start:end] *= _UNSPACED
    return sizes


def _prepared(texts: Sequence[str]) -> _Texts:
    plain = [f" {unicodedata.normalize('NFKC', text).casefold()} " for text in texts]
    lengths = np.array(list(map(len, plain)), np.int64)
    characters = np.frombuffer(bytearray("".join(plain), "utf-32-le", "replace"), np.int32)
    found = np.empty(3 * int(lengths.max(initial=0)), np.int32)
    return _Texts(characters, lengths.cumsum(), _character_sizes(), found, np.zeros(BUCKETS, "i4"))


@compiled
def _size(texts: _Texts, place: int) -> int:
    code = texts.characters[place]
    return int(texts.sizes[code]) if code < _TABLE_END else _UNSPACED


@compiled
def _extended(hashed: int, code: int) -> int:
    return (hashed ^ code) * 0x01000193 & 0xFFFFFFFF


@compiled
def _note(texts: _Texts, text: int, hashed: int, count: int) -> int:
    """Adds an n-gram's bucket to those found, unless this text has it. Returns their number."""
    bucket = (hashed ^ hashed >> 15) % BUCKETS
    if texts.last_text[bucket] == text + 1:
        return count
    texts.last_text[bucket], texts.found[count] = text + 1, bucket
    return count + 1


@compiled
def _find_buckets(texts: _Texts, text: int) -> int:
    """Writes one text's distinct buckets to `found`, and returns their number."""
    count, word = 0, _WORD_SEED
    for start in range(texts.ends[text - 1] if text else 0, texts.ends[text]):
        size, code = _size(texts, start), int(texts.characters[start])
        if size == _LETTER:
            word = _extended(word, code)
        elif word != _WORD_SEED:
            count, word = _note(texts, text, word, count), _WORD_SEED
        if size == _UNSPACED:
            count = _note(texts, text, _extended(_WORD_SEED, code), count)

        # A separator may open or close an n-gram, as a space.
        gram, total = _extended(_SEED, code if size else _SPACE), max(size, _LETTER)
        for place in range(start + 1, texts.ends[text]):
            size = _size(texts, place)
            gram = _extended(gram, int(texts.characters[place]) if size else _SPACE)
            total += max(size, _LETTER)
            if total >= _GRAM_SIZE:
                count = _note(texts, text, gram, count)
            if total >= _GRAM_SIZE or size == _SEPARATOR:
                break
    return count


@loop
def _count_texts(texts: _Texts, counts: IntVector) -> None:
    for text in range(len(texts.ends)):
        for place in range(_find_buckets(texts, text)):
            counts[texts.found[place]] += 1


@loop
def _project(texts: _Texts, weights: FloatVector, vectors: FloatMatrix) -> None:
    for text in range(len(texts.ends)):
        for place in range(_find_buckets(texts, text)):
            bucket = texts.found[place]
            bits = np.uint64(bucket + 1) * np.uint64(0x9E3779B97F4A7C15)
            bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
            for axis in range(_AXES):
                own = np.int64(bits >> np.uint64(50 - 14 * axis) & np.uint64(0x3FFF))
                vectors[text, (own >> 1) % TEXT_WIDTH] += weights[bucket] * (2 * (own & 1) - 1)
