"""What a network is given.

Shapes throughout the models:
    B samples    T cues (seconds)    S grid cells (1 for sound)    K cells kept in a cue    C feature channels
    L words      Q queries           W width                       H heads                  D = W / H
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Stream(NamedTuple):
    """Frozen features as the shards store them."""

    features: Tensor
    """[B, T, S, C]"""
    mask: Tensor
    """[B, T], true where the cue is present."""
    scale: Tensor | None = None
    """[B, T, S], for int8 features."""

    def widen(self) -> Tensor:
        """A fresh float32 copy."""
        features = self.features.to(torch.float32, copy=True)
        return features if self.scale is None else features.mul_(self.scale[..., None])

    def cues(self, chosen: Tensor) -> "Stream":
        """The stream at the cues `chosen` [B, N]."""
        rows = torch.arange(len(chosen), device=chosen.device)[:, None]
        scale = None if self.scale is None else self.scale[rows, chosen]
        return Stream(self.features[rows, chosen], self.mask[rows, chosen], scale)


class Inputs(NamedTuple):
    words: Tensor
    """[B, L, word channels], padded on the right."""
    word_mask: Tensor
    """[B, L]"""
    audio: Stream | None
    visual: Stream | None
    keys: Tensor
    """[B], int64. Every random draw for a sample follows from its key."""
    stranger: Stream | None = None
    """The sound of another clip for each sample, in training, for a network that asks for it."""


class Standardise(nn.Module):
    """Widens a stream to zero mean and unit variance in each channel. The statistics travel with the weights."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("deviation", torch.ones(channels))

    def forward(self, stream: Stream, gain: Tensor | float = 1.0) -> Tensor:
        """`gain` [B, 1, 1, C] multiplies the result, in the same pass over the features."""
        features, scale = stream.widen(), gain / self.deviation
        torch.addcmul(-self.mean * scale, features, scale, out=features)
        device = features.device.type
        # Narrow once here; autocast would make a copy for each product.
        return (
            features.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else features
        )
