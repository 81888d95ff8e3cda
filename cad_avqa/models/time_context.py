"""Context in time for a short vector a second. Not in the paper.

A clip has few seconds, so unlike the picture's tokens they can afford a non-linear layer before attention.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

MOST_CHANNELS = 256  # keeps it a small part of a step


class TimeContext(nn.Module):
    """Sets each second beside the one before it and the mean of all earlier ones, which shows what is new."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.channels = min(width, MOST_CHANNELS)
        self.alone = nn.Linear(channels, self.channels)
        self.beside = nn.Linear(3 * self.channels, self.channels)
        self.norm = nn.LayerNorm(self.channels)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        """[B, T, S, C] → [B, T, S, channels], each cell alone. It only looks back, so padding changes nothing."""
        now = functional.gelu(self.alone(features)) * mask[..., None, None]
        before = functional.pad(now, (0, 0, 0, 0, 1, -1))
        earlier = mask[:, None].expand(-1, mask.shape[1], -1).tril(-1)  # [B, T, T]
        past = (earlier / earlier.sum(dim=-1, keepdim=True).clamp(min=1)) @ now.flatten(2)
        joined = torch.cat([now, before, past.view_as(now)], dim=-1)
        return self.norm(now + functional.gelu(self.beside(joined)))
