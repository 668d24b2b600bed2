"""The functions that serving runs. Their argument names are the ONNX graphs' inputs.

The catalogue's tables and the cache are arguments, not weights, so that the graphs share one copy.
"""

from functools import partial

import torch
from torch import Tensor, nn

from engine.features import CONTENT_SIGNALS, TOKEN_ITEM
from engine.model.attention import PrefillAttention, StepAttention
from engine.model.encoder import Encoder
from engine.model.performer import PerformerPass, PerformerStep
from engine.model.ranker import Matches, Ranker, to_scores

OUTPUTS = {
    "prefill": ["vectors", "entries"],
    "step": ["vectors", "entries"],
    "rank": ["scores", "attention"],
}


class EncoderGraph(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def encode(
        self,
        tokens: Tensor,
        positions: Tensor,
        item_vectors: Tensor,
        attention: PrefillAttention | StepAttention | PerformerPass | PerformerStep,
    ) -> tuple[Tensor, Tensor]:
        items = nn.functional.embedding(tokens[..., TOKEN_ITEM], item_vectors)
        return self.encoder(items, tokens, positions, attention)[:, -1], attention.cache_entries()


class PrefillGraph(EncoderGraph):
    def forward(
        self, tokens: Tensor, positions: Tensor, item_vectors: Tensor
    ) -> tuple[Tensor, Tensor]:
        config, encode = self.encoder.config, partial(self.encode, tokens, positions, item_vectors)
        if config.attention == "performer":
            return encode(PerformerPass(config, self.encoder.projection, positions))
        return encode(PrefillAttention(config, positions))


class WindowGraph(EncoderGraph):
    """The prefill of a model without a cache. Its positions count from the window's first token."""

    def forward(
        self, tokens: Tensor, positions: Tensor, item_vectors: Tensor
    ) -> tuple[Tensor, Tensor]:
        count, lengths = tokens.size(1), (positions >= 0).sum(1)
        places = (torch.arange(count, device=tokens.device) + count - lengths[:, None]) % count
        # The padding goes to the right.
        tokens = tokens.gather(1, places.unsqueeze(2).expand_as(tokens))
        items = nn.functional.embedding(tokens[..., TOKEN_ITEM], item_vectors)
        vectors = self.encoder.after(items, tokens, lengths)
        return vectors, vectors[:, :1, None, None, None].to(
            getattr(torch, self.encoder.config.cache_dtype)
        )


class StepGraph(EncoderGraph):
    def forward(
        self, tokens: Tensor, positions: Tensor, slots: Tensor, cache: Tensor, item_vectors: Tensor
    ) -> tuple[Tensor, Tensor]:
        config, encode = self.encoder.config, partial(self.encode, tokens, positions, item_vectors)
        if config.attention == "performer":
            return encode(PerformerStep(config, self.encoder.projection, positions, cache, slots))
        return encode(StepAttention(config, positions, cache, slots))


class RankGraph(nn.Module):
    def __init__(self, ranker: Ranker) -> None:
        super().__init__()
        self.ranker = ranker

    def forward(
        self,
        user_vectors: Tensor,
        counts: Tensor,
        profiles: Tensor,
        candidates: Tensor,
        match_items: Tensor,
        match_contexts: Tensor,
        match_similarities: Tensor,
        signals: Tensor,
        item_vectors: Tensor,
        esu_vectors: Tensor,
        item_statistics: Tensor,
    ) -> tuple[Tensor, Tensor]:
        matches = Matches(match_items, match_contexts, match_similarities, signals)
        next_logits, corrections, attention = self.ranker.sequence(
            user_vectors, counts, candidates, matches, item_vectors, esu_vectors
        )
        statistics = nn.functional.embedding(candidates, item_statistics)
        content_signals = signals[..., -CONTENT_SIGNALS:]
        task_logits = (
            self.ranker.counts(counts, profiles, statistics, content_signals) + corrections
        )
        return to_scores(next_logits, task_logits), attention


def serving_graphs(encoder: Encoder, ranker: Ranker) -> dict[str, nn.Module]:
    graphs = {
        "prefill": PrefillGraph(encoder) if encoder.config.is_cached else WindowGraph(encoder),
        "step": StepGraph(encoder),
        "rank": RankGraph(ranker),
    }
    return {name: graphs[name].eval() for name in encoder.config.graphs}
