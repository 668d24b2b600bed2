"""The encoder's vectors at chosen tokens, as serving would compute them."""

import numpy as np
import torch
from torch import Tensor

from engine.arrays import Ints
from engine.features import TOKEN_ITEM
from engine.model.attention import FreshAttention
from engine.model.encoder import Encoder
from engine.training.dataset import Dataset
from engine.training.windows import Spans, batches

_SPAN = 256


def encode(encoder: Encoder, item_vectors: Tensor, tokens: Tensor) -> Tensor:
    positions = torch.arange(tokens.shape[1], device=tokens.device).unsqueeze(0)
    vectors: Tensor = encoder(item_vectors, tokens, positions, FreshAttention(encoder.config))
    return vectors


@torch.no_grad()
def vectors_at(
    encoder: Encoder, item_table: Tensor, data: Dataset, tokens: Ints, reach: int
) -> Tensor:
    """[tokens, width] for ascending `tokens`. Each sees at least its last `reach` tokens."""
    users = data.token_users[tokens]
    first_of_user = tokens[np.searchsorted(users, users)]
    piece = (tokens - first_of_user) // _SPAN
    opens = (np.diff(users, prepend=-1) != 0) | (np.diff(piece, prepend=-1) != 0)
    span_of = np.cumsum(opens) - 1
    starts = np.maximum(tokens[opens] - reach + 1, data.token_starts[users[opens]])
    spans = Spans(starts, tokens[np.roll(opens, -1)] + 1)

    vectors = item_table.new_empty(len(tokens), encoder.config.width)
    bounds = np.append(np.flatnonzero(opens), len(tokens))
    encoder.eval()
    for batch in batches(spans, 4096, np.random.default_rng(0)):
        inputs = torch.from_numpy(data.tokens[batch.tokens]).to(item_table.device)
        encoded = encode(encoder, item_table[inputs[..., TOKEN_ITEM]], inputs)
        wanted = np.concatenate([np.arange(bounds[span], bounds[span + 1]) for span in batch.spans])
        rows = np.repeat(np.arange(len(batch.spans)), np.diff(bounds)[batch.spans])
        vectors[wanted] = encoded[rows, tokens[wanted] - starts[span_of[wanted]]]
    return vectors
