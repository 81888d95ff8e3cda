"""A stream on a coarse grid, and whole: the Contextual block has dropped nothing from it."""

import math
from typing import NamedTuple

from torch import Tensor
from torch.nn import functional

from cad_avqa.models.inputs import Stream
from cad_avqa.models.masks import shares

SIDE = 4
MOST_REGIONS = SIDE * SIDE


class Outline(NamedTuple):
    features: Tensor
    """[B, T, R, C], standardised, for R regions; sound has one."""
    mask: Tensor
    """[B, T]"""
    gain: Tensor
    """[B, 1, C]: channel dropout, which is cheaper to apply to the means."""

    def frames(self) -> Tensor:
        """[B, T, 1, C]: the mean over regions. On a CPU, `mean` would first copy all the features."""
        return (self.features.sum(dim=2) * (self.gain / self.features.shape[2]))[:, :, None]

    def regions(self) -> Tensor:
        """[B, R, C]: the mean over time."""
        means = shares(self.mask)[:, None].to(self.features.dtype) @ self.features.flatten(2)
        return means.view_as(self.features[:, 0]) * self.gain


def by_region(values: Tensor) -> Tensor:
    """[B, T, S, C] → [B, T, R, C]: the mean of each region's cells."""
    cells = values.shape[2]
    if cells <= MOST_REGIONS:
        return values
    side = math.isqrt(cells)
    grid, regions = ((side, side), (SIDE, SIDE)) if side * side == cells else ((1, cells), (1, MOST_REGIONS))
    maps = values.flatten(0, 1).unflatten(1, grid).movedim(-1, 1)
    return functional.adaptive_avg_pool2d(maps, regions).flatten(2).mT.unflatten(0, values.shape[:2])


def coarse(stream: Stream) -> Stream:
    if stream.features.shape[2] <= MOST_REGIONS:
        return stream
    return Stream(by_region(stream.features if stream.scale is None else stream.widen()), stream.mask)
