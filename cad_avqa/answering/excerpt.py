"""The seconds of a file that a model is given."""

from dataclasses import dataclass

import numpy as np

from cad_avqa.shards.clip import Clip
from cad_avqa.training.batches import evenly


@dataclass(frozen=True)
class Excerpt:
    clip: Clip | None
    """None for a model that reads no media."""
    duration: int
    """Seconds in the whole file or cut. Of more than 60, `clip` may hold only those that are sampled."""
    start: float = 0.0
    frames: np.ndarray | None = None
    """uint8 [T, h, w, 3]: a frame of each sampled second, as the encoder saw it."""

    @property
    def seconds(self) -> np.ndarray:
        """When each sampled second begins in the file."""
        return self.start + sampled(self.duration)


def sampled(duration: int) -> np.ndarray:
    return np.arange(duration)[evenly(duration)]
