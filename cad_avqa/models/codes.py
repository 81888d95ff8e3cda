"""Fixed codes for time and grid place, without which "first" and "left" cannot be answered."""

import math

import torch
from torch import Tensor

from cad_avqa.models.settings import MAX_CUES

# Root mean squares, against about 0.6 for projected features. Weaker codes cost points of accuracy.
TIME_STRENGTH = 1.0
PLACE_STRENGTH = 1.5


def _waves(count: int, width: int, longest: float) -> Tensor:
    """[count, width] with a root mean square of 1, from wavelengths between 4 and `longest`."""
    wavelengths = torch.logspace(2, math.log2(longest), width // 2, base=2)
    angles = 2 * math.pi * torch.arange(count)[:, None] / wavelengths
    return math.sqrt(2) * torch.cat([angles.sin(), angles.cos()], dim=1)


def time_codes(width: int) -> Tensor:
    """[MAX_CUES, W]"""
    return TIME_STRENGTH * _waves(MAX_CUES, width, 4 * MAX_CUES)


def place_codes(cells: int, width: int) -> Tensor:
    """[S, W] for a square grid in reading order: half of the channels tell the row, half the column."""
    side = math.isqrt(cells)
    if cells == 1:
        return torch.zeros(1, width)
    if side * side != cells:
        return PLACE_STRENGTH * _waves(cells, width, 4 * cells)
    line = _waves(side, width // 2, 4 * side)
    return PLACE_STRENGTH * torch.cat([line.repeat_interleave(side, dim=0), line.repeat(side, 1)], dim=1)
