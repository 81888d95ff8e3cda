"""The sample order, as a pure function of the seed and a position.

No loader state is saved: that is what lets a run resume exactly, on any number of ranks and workers.
"""

from collections.abc import Sequence

import numpy as np

from cad_avqa import draws

WINDOW = 64
"""Shards whose samples are shuffled together. Reads stay within a window, which suits network storage."""


class Order:
    """Epoch after epoch, a permutation of samples that lie in shards of the given sizes."""

    def __init__(self, shard_sizes: Sequence[int] | np.ndarray, seed: int) -> None:
        self.sizes = np.asarray(shard_sizes, np.int64)
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.count = int(self.sizes.sum())
        self.key = draws.derive(draws.root(seed), "order")
        self._first, self._samples = 0, np.empty(0, np.int64)

    def at(self, positions: np.ndarray) -> np.ndarray:
        """The sample at each position. Positions run on from one epoch into the next."""
        return np.array([self._at(position) for position in positions.ravel().tolist()]).reshape(
            positions.shape
        )

    def _at(self, position: int) -> int:
        if not 0 <= position - self._first < len(self._samples):
            self._first, self._samples = self._window_around(position)
        return self._samples[position - self._first]

    def _window_around(self, position: int) -> tuple[int, np.ndarray]:
        """The position at which the window begins, and its samples."""
        epoch, offset = divmod(position, self.count)
        key = draws.derive(self.key, epoch)
        shards = draws.permutation(key, len(self.sizes))
        ends = np.cumsum(self.sizes[shards])
        first = int(ends.searchsorted(offset, side="right")) // WINDOW * WINDOW
        window = shards[first : first + WINDOW]
        samples = np.concatenate(
            [self.starts[shard] + np.arange(self.sizes[shard]) for shard in window.tolist()]
        )
        shuffle = draws.permutation(draws.derive(key, "window", first), len(samples))
        return epoch * self.count + int(ends[first] - self.sizes[shards[first]]), samples[shuffle]
