"""How hard the candidates' index must be searched. That depends on the model and the catalogue."""

import numpy as np
import torch

from engine.arrays import Floats
from engine.config import Config
from engine.features import TOKEN_ITEM, TOKEN_MINUTE
from engine.model.encoder import Encoder
from engine.runtime.tables import SearchTables
from engine.serving.index import ItemIndex

EFFORTS = (120, 180, 270, 400, 600, 900, 1300, 2000)
_RECALL = 0.96
_USERS, _EVENTS = 256, 12


def sufficient_effort(
    index: ItemIndex, tables: SearchTables, encoder: Encoder, config: Config
) -> int:
    items, count = tables.item_vectors, config.retrieval.candidates
    if not config.retrieval.uses_index(len(items) - 1) or len(items) <= count + 1:
        return EFFORTS[0]
    users = _likely_users(tables, encoder)
    best = [np.argpartition(items[1:] @ -user, count)[:count] + 1 for user in users]
    for effort in EFFORTS:
        found = index.with_effort(effort).search(users, count)
        if found and np.mean(list(map(np.isin, best, found[0]))) >= _RECALL:
            break
    return effort


def _likely_users(tables: SearchTables, encoder: Encoder) -> Floats:
    """Each took an item, drawn by popularity, and then some of its neighbours."""
    random, items = np.random.default_rng(0), tables.item_vectors
    events = min(_EVENTS, encoder.config.reach())
    firsts = (len(items) ** random.random(_USERS)).astype(np.int64)
    ranks = random.integers(0, tables.neighbours.shape[1], (_USERS, events))
    tokens = np.zeros((_USERS, events, TOKEN_MINUTE), np.int32)
    tokens[..., TOKEN_ITEM] = tables.neighbours[firsts[:, None], ranks]
    inputs = (items[tokens[..., TOKEN_ITEM]], tokens, np.full(_USERS, events))
    with torch.no_grad():
        vectors = encoder.eval().after(
            *(torch.from_numpy(x).to(encoder.types.weight.device) for x in inputs)
        )
    users: Floats = vectors.cpu().numpy()
    return users
