"""The loss for finding one's partner among others."""

from torch import Tensor

from cad_avqa.models.folded_attention import MASKED
from cad_avqa.models.masks import masked_mean


def pairing_loss(scores: Tensor, usable: Tensor) -> Tensor:
    """[B, N, N] and [B, N] → [B]: the cross-entropy of row n finding column n, plus that of the reverse."""
    scores = scores.masked_fill(~(usable[:, None] & usable[..., None]), MASKED)
    both_ways = scores.log_softmax(dim=1) + scores.log_softmax(dim=2)
    return -masked_mean(both_ways.diagonal(dim1=1, dim2=2)[..., None], usable)[:, 0]
