"""The material of one player: stills and recordings of one performance, real or made up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from PIL import Image

RATE = 16_000
HOP = RATE // 10
AUDIBLE = 0.3  # of the loudest second's amplitude

Option = TypeVar("Option")


@dataclass(frozen=True)
class Recording:
    samples: np.ndarray
    starts: np.ndarray
    """The offsets at which an audible second begins. Empty for silence."""

    @classmethod
    def of(cls, samples: np.ndarray) -> "Recording":
        samples = np.pad(samples - samples.mean(), (0, max(0, RATE - len(samples)))).astype(np.float32)
        energy = np.concatenate([[0], np.cumsum(np.square(samples, dtype=np.float64))])[::HOP]
        per_second = energy[RATE // HOP :] - energy[: -RATE // HOP]
        return cls(samples, HOP * np.flatnonzero(per_second > max(AUDIBLE**2 * per_second.max(), 1e-6)))


@dataclass(frozen=True)
class Performance:
    name: str
    recordings: Sequence[Recording]
    stills: Sequence[Image.Image]


Cast = Mapping[str, Sequence[Performance]]
"""The performances of each instrument that one split may use."""


def pick(options: Sequence[Option], random: np.random.Generator) -> Option:
    return options[int(random.integers(len(options)))]
