"""The three functions that serving runs. Their argument names are the ONNX graphs' inputs.

The catalogue's tables and the cache are arguments, not weights, so that the graphs share one copy.
"""

from torch import Tensor, nn

from engine.features import CONTENT_SIGNALS, TOKEN_ITEM
from engine.model.attention import PrefillAttention, StepAttention
from engine.model.encoder import Encoder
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
        attention: PrefillAttention | StepAttention,
    ) -> tuple[Tensor, Tensor]:
        items = nn.functional.embedding(tokens[..., TOKEN_ITEM], item_vectors)
        return self.encoder(items, tokens, positions, attention)[:, -1], attention.cache_entries()


class PrefillGraph(EncoderGraph):
    def forward(
        self, tokens: Tensor, positions: Tensor, item_vectors: Tensor
    ) -> tuple[Tensor, Tensor]:
        attention = PrefillAttention(self.encoder.config, positions)
        return self.encode(tokens, positions, item_vectors, attention)


class StepGraph(EncoderGraph):
    def forward(
        self, tokens: Tensor, positions: Tensor, slots: Tensor, cache: Tensor, item_vectors: Tensor
    ) -> tuple[Tensor, Tensor]:
        attention = StepAttention(self.encoder.config, positions, cache, slots)
        return self.encode(tokens, positions, item_vectors, attention)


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
        "prefill": PrefillGraph(encoder),
        "step": StepGraph(encoder),
        "rank": RankGraph(ranker),
    }
    return {name: graph.eval() for name, graph in graphs.items()}
