"""Chooses how a catalogue's texts become vectors, and computes them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from engine.arrays import Floats
from engine.config import TextConfig
from engine.features import TEXT_WIDTH
from engine.runtime.bundle import Bundle
from engine.text.encoder import TextEncoder, TextSource, dense_vectors
from engine.text.item_text import ItemText
from engine.text.ngrams import rarities
from engine.text.sentence_model import SentenceModel
from engine.training.data.neighbours import neighbour_lists
from engine.training.data.texts import Texts
from engine.vocabulary import Vocabulary
from schemas.catalogue import Item

_MIN_ITEMS = 10
_NEIGHBOURS = 24
_PROJECTION_SAMPLE, _RARITY_SAMPLE = 2000, 200_000  # items


def encode_texts(
    items: Sequence[Item], vocabulary: Vocabulary, config: TextConfig, parent: Bundle | None = None
) -> Texts:
    """A parent's projection is kept, and so are its vectors of the texts that have not changed."""
    texts = list(map(ItemText.of, items))
    if not (source := _source(texts, config)):
        return Texts.none(len(vocabulary))
    rows = vocabulary.items([item.item_id for item in items])
    digests = np.zeros(len(vocabulary), np.uint32)
    digests[rows] = [text.digest for text in texts]
    vectors, unknown = np.zeros((len(vocabulary), TEXT_WIDTH), np.int8), np.arange(len(items))
    if parent and (encoder := parent.text_encoder) and _is_reusable(encoder, source, texts):
        old_rows = parent.vocabulary.items([item.item_id for item in items])
        is_same = parent.tables.text_digests[old_rows] == digests[rows]
        vectors[rows[is_same]] = parent.tables.search.text_vectors[old_rows[is_same]]
        unknown = np.flatnonzero(~is_same)
    else:
        encoder = _fitted(source, texts, config)
    vectors[rows[unknown]] = encoder.encode([texts[place] for place in unknown])
    if len(described := np.flatnonzero(vectors.any(1))) < _MIN_ITEMS:
        return Texts.none(len(vocabulary))
    return Texts(encoder, digests, vectors, *neighbour_lists(vectors, described, _NEIGHBOURS))


def _source(texts: Sequence[ItemText], config: TextConfig) -> TextSource | None:
    """Embeddings take the place of the words where at least half as many items have one."""
    worded, embedded = sum(bool(text.words) for text in texts), _embedding_length(texts)[1]
    if not config.enabled or max(worded, embedded) < _MIN_ITEMS:
        return None
    if embedded >= max(_MIN_ITEMS, worded / 2):
        return "embedding"
    return "sentence model" if config.model else "n-grams"


def _embedding_length(texts: Sequence[ItemText]) -> tuple[int, int]:
    """Returns the most common length, and how many items have it."""
    lengths = Counter(len(text.embedding) for text in texts if text.embedding is not None)
    return lengths.most_common(1)[0] if lengths else (0, 0)


def _is_reusable(encoder: TextEncoder, source: TextSource, texts: Sequence[ItemText]) -> bool:
    """The weights of n-grams are counted again, which is cheap and lets new words in."""
    if encoder.source != source or source == "n-grams":
        return False
    return source == "sentence model" or len(encoder.weights) - 1 == _embedding_length(texts)[0]


def _fitted(source: TextSource, texts: Sequence[ItemText], config: TextConfig) -> TextEncoder:
    if source == "n-grams":
        words = [text.words for text in texts if text.words]
        return TextEncoder(source, rarities(words[:: 1 + len(words) // _RARITY_SAMPLE]))
    model, length = None, _embedding_length(texts)[0]
    if source == "sentence model":
        model = SentenceModel.fetch(config.model or "", torch.get_num_threads())
        usable = [text for text in texts if text.words]
    else:
        usable = [
            each for each in texts if each.embedding is not None and len(each.embedding) == length
        ]
    _, sample = dense_vectors(usable[:: 1 + len(usable) // _PROJECTION_SAMPLE], model, length)
    return TextEncoder(source, _projection(sample), model)


def _projection(sample: Floats) -> Floats:
    """Centres the vectors and, if they are too long, keeps their main components."""
    mean = sample.mean(0)
    axes = np.eye(len(mean), TEXT_WIDTH, dtype=np.float32)
    if len(mean) > TEXT_WIDTH:
        components = np.linalg.svd(sample - mean, full_matrices=False).Vh[:TEXT_WIDTH]
        axes[:, : len(components)] = components.T
    return np.vstack([axes, -mean @ axes])
