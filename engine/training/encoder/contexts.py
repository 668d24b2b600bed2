"""The encoder's vectors at chosen tokens, as serving would compute them."""

import numpy as np
import torch
from torch import Tensor

from engine.arrays import Ints
from engine.features import TOKEN_ITEM
from engine.model.encoder import Encoder
from engine.training.data.dataset import Dataset
from engine.training.encoder.windows import Spans, batches

_SPAN = 256


@torch.no_grad()
def vectors_at(
    encoder: Encoder, item_table: Tensor, data: Dataset, tokens: Ints, reach: int
) -> Tensor:
    """[tokens, width] for ascending `tokens`. Nearby ones share a pass, in which each sees at least
    its last `reach` tokens or, where a pass may not exceed a window, half a window."""
    config, users, span = encoder.config, data.token_users[tokens], _SPAN
    if masked := config.objective == "masked":
        span, reach = 1, config.reach()
    elif not config.is_cached:
        span = reach = config.window // 2
    piece = (tokens - tokens[np.searchsorted(users, users)]) // span
    opens = (np.diff(users, prepend=-1) != 0) | (np.diff(piece, prepend=-1) != 0)
    span_of, ends = np.cumsum(opens) - 1, tokens[np.roll(opens, -1)] + 1
    earliest = tokens[opens] - reach + 1 if config.is_cached else ends - config.reach()
    starts = np.maximum(earliest, data.token_starts[users[opens]])
    vectors = item_table.new_empty(len(tokens), config.width)
    bounds = np.append(np.flatnonzero(opens), len(tokens))
    encoder.eval()
    for batch in batches(Spans(starts, ends), 4096, np.random.default_rng(0)):
        inputs = torch.from_numpy(data.tokens[batch.tokens]).to(item_table.device)
        item_vectors = item_table[inputs[..., TOKEN_ITEM]]
        if masked:
            lengths = torch.from_numpy(batch.real.sum(1)).to(item_table.device)
            vectors[batch.spans] = encoder.after(item_vectors, inputs, lengths)
            continue
        wanted = np.concatenate([np.arange(bounds[each], bounds[each + 1]) for each in batch.spans])
        rows = np.repeat(np.arange(len(batch.spans)), np.diff(bounds)[batch.spans])
        vectors[wanted] = encoder.afresh(item_vectors, inputs)[
            rows, tokens[wanted] - starts[span_of[wanted]]
        ]
    return vectors
