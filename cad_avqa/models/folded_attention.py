"""Multi-head attention of a few queries over thousands of frozen tokens, without ever projecting the tokens.

A token is `projection @ (gate * features) + time code + place code`. All of that is linear, so each head's
query is carried back into feature space, the raw features are scored and pooled there, and only the pooled
vector is projected. The function is that of `nn.MultiheadAttention` on the projected tokens.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

MASKED = -1e9  # finite, so that a stream with no cue at all gives no NaN


class Tokens(NamedTuple):
    """Keys and values, left in their parts."""

    features: Tensor
    """[B, T, K, C]"""
    mask: Tensor
    """[B, T]"""
    projection: Tensor
    """[W, C]"""
    time: Tensor
    """[T, W]"""
    place: Tensor
    """[S, W]"""
    gate: Tensor | None = None
    """[B, T, K]"""
    kept: Tensor | None = None
    """[B, T, K]: the grid cell of each token, where some were dropped. Otherwise K = S."""


class FoldedAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)  # softmax cancels a key's bias
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)

    def forward(self, query: Tensor, tokens: Tokens) -> Tensor:
        """[B, Q, W] → [B, Q, W]"""
        return self.pool(self.weights(query, tokens), tokens)

    def weights(self, query: Tensor, tokens: Tokens) -> Tensor:
        """[B, Q, W] → [B, Q, H, T, S], summing to 1 over T and S."""
        query = self.query(query).unflatten(-1, (self.heads, -1))
        query = query * query.shape[-1] ** -0.5
        probe = torch.einsum("bqhd,hdx->bqhx", query, self._through(self.key, tokens))
        by_channel, by_time, by_place = probe.split(_parts(tokens), dim=-1)

        scores = by_channel.flatten(1, 2) @ tokens.features.flatten(1, 2).mT
        scores = scores.view(*query.shape[:3], *tokens.features.shape[1:3])  # [B, Q, H, T, K]
        if tokens.gate is not None:
            scores = scores * tokens.gate[:, None, None]
        if tokens.kept is not None:
            grid = scores.new_full((*scores.shape[:-1], len(tokens.place)), MASKED)
            scores = grid.scatter_(-1, tokens.kept[:, None, None].expand_as(scores), scores)
        by_time = by_time.masked_fill(~tokens.mask[:, None, None], MASKED)
        scores = scores + by_time[..., None] + by_place[..., None, :]
        return scores.flatten(-2).softmax(dim=-1).view_as(scores)

    def pool(self, weights: Tensor, tokens: Tokens) -> Tensor:
        """[B, Q, H, T, S] → [B, Q, W]"""
        by_time, by_place = weights.sum(dim=-1), weights.sum(dim=-2)
        if tokens.kept is not None:
            weights = weights.gather(-1, tokens.kept[:, None, None].expand(*weights.shape[:-1], -1))
        if tokens.gate is not None:
            weights = weights * tokens.gate[:, None, None]
        by_channel = weights.flatten(-2).flatten(1, 2) @ tokens.features.flatten(1, 2)
        pooled = torch.cat([by_channel.view(*weights.shape[:3], -1), by_time, by_place], dim=-1)
        values = torch.einsum("bqhx,hdx->bqhd", pooled, self._through(self.value, tokens))
        return self.out(values.flatten(-2) + self.value.bias)

    def _through(self, layer: nn.Linear, tokens: Tokens) -> Tensor:
        """[H, D, C + T + S]: what each feature channel, cue and cell becomes under the layer's weights."""
        parts = torch.cat([tokens.projection, tokens.time.T, tokens.place.T], dim=1)
        return (layer.weight @ parts).unflatten(0, (self.heads, -1))


def _parts(tokens: Tokens) -> list[int]:
    return [tokens.features.shape[-1], len(tokens.time), len(tokens.place)]


def mass_by_cue(weights: Tensor) -> Tensor:
    """[B, Q, H, T, S] → [B, Q, H, T]: each head's attention on each second."""
    return weights.sum(dim=-1)
