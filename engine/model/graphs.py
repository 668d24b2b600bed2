"""The functions that serving runs. Their argument names are the ONNX graphs' inputs.

The catalogue's tables are arguments, not weights, so that nothing holds a second copy of them.
"""

from torch import Tensor, nn

from engine.config import ModelConfig
from engine.features import LAYOUT, Layout
from engine.model.encoder import Encoder
from engine.model.input_attention import InputAttentionEncoder
from engine.model.ranker import Ranker, to_scores
from engine.model.self_attention import SelfAttentionEncoder
from engine.model.sequence_tower import Matches


def new_encoder(
    config: ModelConfig, layout: Layout = LAYOUT, dropout: float = 0.0, checkpointing: bool = False
) -> Encoder:
    kind = InputAttentionEncoder if config.attention == "inputs" else SelfAttentionEncoder
    return kind(config, layout, dropout, checkpointing)


class EncodeGraph(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, tokens: Tensor, positions: Tensor, input_vectors: Tensor) -> tuple[Tensor]:
        return (self.encoder.newest(tokens, positions, input_vectors),)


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
            user_vectors, counts, profiles, candidates, matches, item_vectors, esu_vectors
        )
        statistics = nn.functional.embedding(candidates, item_statistics)
        head_signals = signals[..., self.ranker.layout.head_columns]
        task_logits = self.ranker.counts(counts, profiles, statistics, head_signals) + corrections
        return to_scores(next_logits, task_logits, self.ranker.layout), attention


def serving_graphs(encoder: Encoder, ranker: Ranker) -> dict[str, nn.Module]:
    return {"encode": EncodeGraph(encoder).eval(), "rank": RankGraph(ranker).eval()}
