"""CAD's cross-attention block (Algorithm 2)."""

from collections.abc import Iterator

from torch import Tensor, nn

from cad_avqa.models.folded_attention import FoldedAttention, Tokens


class CrossAttentionBlock(nn.Module):
    def __init__(self, width: int, heads: int, residual: bool = True) -> None:
        super().__init__()
        self.residual = residual
        self.attention = FoldedAttention(width, heads)
        self.feed = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.norm = nn.LayerNorm(width)

    def forward(self, query: Tensor, tokens: Tokens) -> Tensor:
        """[B, Q, W] → [B, Q, W]; zeros for a sample that lacks the stream."""
        return self.finish(query, self.attention(query, tokens), tokens)

    def finish(self, query: Tensor, attended: Tensor, tokens: Tokens) -> Tensor:
        if self.residual:
            attended = attended + query
        return self.norm(attended + self.feed(attended)) * tokens.mask.any(dim=1)[:, None, None]

    def steering(self) -> Iterator[nn.Parameter]:
        """The parameters that decide where the block looks."""
        yield from self.attention.query.parameters()
        yield from self.attention.key.parameters()
