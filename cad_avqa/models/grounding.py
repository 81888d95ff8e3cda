"""One space for words and for what a clip holds. Not in the paper.

Attention says where the best match for a word is, and loses how good it is, so the blocks alone do not learn to
answer "Is there a cello?". Here a question's words and the answers share one map into that space. What is learnt of
"cello" as an answer, or from a caption, then holds in every question.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cad_avqa.models.folded_attention import MASKED
from cad_avqa.models.masks import masked_mean
from cad_avqa.models.outline import Outline, by_region


class Things(NamedTuple):
    """The seconds of a clip's sound, or the regions of its picture."""

    vectors: Tensor
    """[B, N, space]"""
    mask: Tensor
    """[B, N]"""

    def matches(self, vectors: Tensor) -> Tensor:
        """[B, L, space] → [B, L, N]"""
        return (vectors @ self.vectors.mT).float() * vectors.shape[-1] ** -0.5

    def under(self, stream: str, weights: Tensor) -> Tensor:
        """Their mean under a block's attention on their stream: [B, Q, H, T, S] → [B, Q, space]."""
        grid = weights.mean(dim=2)
        mass = grid[..., 0] if stream == "audio" else by_region(grid.sum(dim=2)[..., None])[..., 0]
        return (mass / mass.sum(dim=-1, keepdim=True) * self.mask[:, None]) @ self.vectors


def best_match(matches: Tensor, mask: Tensor) -> Tensor:
    """A soft maximum over the last axis that does not grow with its length; 0 where nothing is present."""
    count = mask.sum(dim=-1)
    return (matches.masked_fill(~mask, MASKED).logsumexp(dim=-1) - count.clamp(min=1).log()) * (count > 0)


class Grounding(nn.Module):
    def __init__(self, word_channels: int, channels: Mapping[str, int], width: int, blocks: int) -> None:
        super().__init__()
        space = width // 4
        self.words = nn.Linear(word_channels, space, bias=False)
        self.streams = nn.ModuleDict({name: nn.Linear(n, space, bias=False) for name, n in channels.items()})
        self.notes = nn.ModuleDict({name: nn.Linear(2, word_channels, bias=False) for name in channels})
        self.trust = nn.Linear(width, blocks)

    def embed(self, words: Tensor) -> Tensor:
        """[..., word channels] → [..., space]"""
        return self.words(functional.layer_norm(words, words.shape[-1:]))

    def things(self, name: str, outline: Outline) -> Things:
        if name == "audio":
            return Things(self.streams[name](outline.frames()[:, :, 0]), outline.mask)
        vectors = self.streams[name](outline.regions())
        return Things(vectors, outline.mask.any(dim=1, keepdim=True).expand(vectors.shape[:2]))

    def annotate(self, words: Tensor, found: Mapping[str, Things]) -> Tensor:
        """Add to each word [B, L, word channels] how well it matches each stream, at best and on average."""
        vectors, words = self.embed(words), functional.layer_norm(words, words.shape[-1:])
        for name, things in found.items():
            matches = things.matches(vectors)
            evidence = best_match(matches, things.mask[:, None]), masked_mean(matches.mT, things.mask)
            words = words + self.notes[name](torch.stack(evidence, dim=-1)) / len(found)
        return words

    def name(self, query: Tensor, seen: Tensor, answers: Tensor) -> Tensor:
        """[B, answers]: how well each answer's words match what the blocks looked at, [B, blocks, space]."""
        pooled = (2 * self.trust(query).sigmoid() @ seen)[:, 0]
        return pooled @ self.embed(answers).T * pooled.shape[-1] ** -0.5

    def space(self) -> Iterator[nn.Parameter]:
        """The parameters that captions can train."""
        yield from self.words.parameters()
        yield from self.streams.parameters()
