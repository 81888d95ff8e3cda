"""From a file to the features that `cad prepare` would have stored, for the seconds that are sampled."""

from dataclasses import replace

import numpy as np
import torch

from cad_avqa.answering.excerpt import Excerpt, sampled
from cad_avqa.answering.stored import Description
from cad_avqa.encoders.clip import ClipEncoder, Encoded
from cad_avqa.media import Chunk, Media, Want
from cad_avqa.media.guard import Decoder
from cad_avqa.shards.clip import Clip, Track


class FileEncoder:
    def __init__(self, description: Description, device: torch.device) -> None:
        assert description.layout
        self._encoder = ClipEncoder(description.encoders, device, description.precision)
        self._want = Want(self._encoder.sound.rate, self._encoder.picture.size, description.encoders.fps)
        self._dtype = description.layout.dtype

    def __call__(self, media: Media, decoder: Decoder) -> Excerpt:
        heard, seen, frames = [], [], []
        for chunk in map(_thinned, decoder.decode(media, self._want)):
            heard += self._encoder.hear([chunk])
            seen += [one for one in self._encoder.see([chunk]) if one]
            if chunk.frames is not None:
                frames.append(chunk.frames[:, self._want.fps // 2].copy())
        clip = Clip(media.path, media.path, self._store(heard), self._store(seen) if seen else None)
        return Excerpt(clip, chunk.total, media.start, np.concatenate(frames) if frames else None)

    def _store(self, parts: list[Encoded]) -> Track:
        whole = Encoded.join(parts)
        return Track.store(whole.features, whole.mask, self._dtype)


def _thinned(chunk: Chunk) -> Chunk:
    """Each second is encoded alone, so an hour costs the encoders no more than a minute."""
    kept = np.isin(chunk.first + np.arange(len(chunk.frame_mask)), sampled(chunk.total))
    arrays = {name: getattr(chunk, name) for name in ("sound", "sound_mask", "frames", "frame_mask")}
    return replace(chunk, **{name: array[kept] for name, array in arrays.items() if array is not None})
