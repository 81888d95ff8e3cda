"""From stored clips to the tensors that a network takes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import get_worker_info

from cad_avqa.encoders.words import WordVectors
from cad_avqa.models.inputs import Stream
from cad_avqa.models.settings import MAX_CUES, MAX_WORDS, Sizes
from cad_avqa.shards.clip import Clip, Track
from cad_avqa.shards.manifest import Layout


class StreamBuilder:
    """A batch of one stream, all masked until tracks are copied in."""

    def __init__(self, name: str, layout: Layout, samples: int, cues: int) -> None:
        token = (1, layout.audio_channels) if name == "audio" else (layout.cells, layout.visual_channels)
        shape = (samples, cues, *token)
        scale = torch.zeros(shape[:3]) if layout.dtype == "int8" else None
        mask = torch.zeros(shape[:2], dtype=torch.bool)
        self._stream = Stream(_empty(shape, getattr(torch, layout.dtype)), mask, scale)
        self._features, self._mask = self._stream.features.numpy(), mask.numpy()

    def put(self, sample: int, at: int, track: Track | None, cues: slice | np.ndarray) -> None:
        """Copy `cues` of the track to the sample's timeline, from cue `at` on."""
        if track is None:
            return
        mask = track.mask[cues]
        target = sample, slice(at, at + len(mask))
        self._mask[target] = mask
        self._features[target] = track.features[cues].reshape(len(mask), *self._features.shape[2:])
        if self._stream.scale is not None and track.scale is not None:
            self._stream.scale.numpy()[target] = track.scale[cues].reshape(len(mask), -1)

    def finish(self) -> Stream:
        self._features[~self._mask] = 0
        return self._stream


def _empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    if get_worker_info() is None:
        return torch.empty(shape, dtype=dtype)
    # In a loader worker, build in shared memory, as torch's own collation does; handing over is then free.
    storage = torch.UntypedStorage._new_shared(int(np.prod(shape)) * dtype.itemsize)
    return torch.empty(0, dtype=dtype).set_(storage).view(shape)


def evenly(cues: int, most: int = MAX_CUES) -> slice | np.ndarray:
    """All the cues of a short clip; of a long one, the middles of `most` equal parts."""
    return slice(cues) if cues <= most else (2 * np.arange(most) + 1) * cues // (2 * most)


def whole_clips(name: str, layout: Layout, clips: Sequence[Clip | None], cues: int | None = None) -> Stream:
    """One stream of a clip for each sample, padded or sampled to `cues`: by default the longest's, up to 60."""
    cues = cues or min(MAX_CUES, max(clip.cues if clip else 1 for clip in clips))
    builder = StreamBuilder(name, layout, len(clips), cues)
    for sample, clip in enumerate(clips):
        if clip:
            builder.put(sample, 0, getattr(clip, name), evenly(clip.cues, cues))
    return builder.finish()


def sizes_of(words: WordVectors, layout: Layout | None, answers: int) -> Sizes:
    features = (layout.audio_channels, layout.cells, layout.visual_channels) if layout else (0, 0, 0)
    return Sizes(words.width, *features, answers)


def embed(words: WordVectors, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
    """Vectors [B, L, channels] and mask [B, L], no longer than the longest text."""
    vectors, mask = words.embed(texts, MAX_WORDS)
    length = max(1, int(mask.sum(axis=1).max()))
    return torch.tensor(vectors[:, :length]), torch.tensor(mask[:, :length])
