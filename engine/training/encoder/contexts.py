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
_TOKENS_AT_ONCE = 32_768


@torch.no_grad()
def vectors_at(
    encoder: Encoder, item_table: Tensor, data: Dataset, tokens: Ints, reach: int
) -> Tensor:
    """[tokens, width] for ascending `tokens`. Nearby ones share a pass, in which each sees at least
    its last `reach` tokens or, where a pass may not exceed a window, half a window."""
    config, users, span = encoder.config, data.token_users[tokens], _SPAN
    encoder.eval()
    if config.attention == "inputs":
        return _as_served(encoder, item_table, data, tokens)
    if masked := config.objective == "masked":
        span, reach = 1, config.reach()
    elif not config.is_sliding:
        span = reach = config.window // 2
    piece = (tokens - tokens[np.searchsorted(users, users)]) // span
    opens = (np.diff(users, prepend=-1) != 0) | (np.diff(piece, prepend=-1) != 0)
    span_of, ends = np.cumsum(opens) - 1, tokens[np.roll(opens, -1)] + 1
    earliest = tokens[opens] - reach + 1 if config.is_sliding else ends - config.reach()
    starts = np.maximum(earliest, data.token_starts[users[opens]])
    vectors = item_table.new_empty(len(tokens), config.width)
    bounds = np.append(np.flatnonzero(opens), len(tokens))
    for batch in batches(Spans(starts, ends), 4096, np.random.default_rng(0)):
        inputs = torch.from_numpy(data.inputs(batch.tokens)).to(item_table.device)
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


def _as_served(encoder: Encoder, item_table: Tensor, data: Dataset, tokens: Ints) -> Tensor:
    """Runs the serving pass for each token, which costs less than sharing a pass would."""
    table, reach = encoder.serving_table(item_table), encoder.config.reach()
    vectors, size = (
        item_table.new_empty(len(tokens), encoder.config.width),
        1 + _TOKENS_AT_ONCE // reach,
    )
    for start in range(0, len(tokens), size):
        last = tokens[start : start + size, None]
        window = last + np.arange(1 - reach, 1)
        positions = window - data.token_starts[data.token_users[last]]
        inputs = np.where(positions[..., None] >= 0, data.inputs(window.clip(0), last), 0)
        tensors = (torch.from_numpy(each).to(table.device) for each in (inputs, positions))
        vectors[start : start + size] = encoder.newest(next(tensors), next(tensors), table)
    return vectors
