from torch import Tensor, nn

from engine.config import ModelConfig
from engine.model.dropout import SlicedDropout
from engine.model.feed_forward import feed_forward
from engine.model.norms import norm


class Block(nn.Module):
    """Gated attention, then a feed-forward layer. Both start by adding nothing.

    A subclass says what is attended to.
    """

    def __init__(self, config: ModelConfig, dropout: float) -> None:
        super().__init__()
        width = config.width
        self.config, self.norms_first = config, config.norm_position == "pre"
        self.attention_norm = norm(config)
        # Hashing finds a query's keys only if the two are one.
        self.query = None if config.attention == "lsh" else nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.attention_gate = nn.Linear(width, width, bias=False)
        self.attention_out = nn.Linear(width, width, bias=False)
        self.feed_forward_norm = norm(config)
        self.feed_forward = feed_forward(config)
        self.dropout = SlicedDropout(dropout)
        nn.init.zeros_(self.attention_out.weight)
        nn.init.zeros_(self.feed_forward.down.weight)

    def normed(self, x: Tensor) -> Tensor:
        return self.attention_norm(x) if self.norms_first else x

    def by_head(self, x: Tensor) -> Tensor:
        """From [batch, tokens, width] to [batch, heads, tokens, head width]."""
        return x.view(x.size(0), -1, self.config.heads, self.config.head_width).transpose(1, 2)

    def after_attention(self, x: Tensor, normed: Tensor, attended: Tensor) -> Tensor:
        """Returns the block's output. All are [batch, tokens, width]."""
        gated = attended * self.attention_gate(normed).sigmoid()
        x = x + self.dropout(self.attention_out(gated))
        if self.norms_first:
            output: Tensor = x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))
        else:
            x = self.attention_norm(x)
            output = self.feed_forward_norm(x + self.dropout(self.feed_forward(x)))
        return output
