"""Six clips of ten seconds become one timeline of 60 cues."""

from collections.abc import Sequence

import numpy as np

from cad_avqa import draws
from cad_avqa.models.inputs import Stream
from cad_avqa.models.settings import MAX_CUES
from cad_avqa.shards.clip import Clip
from cad_avqa.shards.manifest import Layout
from cad_avqa.training.batches import StreamBuilder
from pretrain import CLIP_CUES, CLIPS


def stitch(
    videos: Sequence[Sequence[Clip | None]], keys: np.ndarray, layout: Layout
) -> tuple[Stream, Stream]:
    """Sound and picture for each row of clips. A short or absent clip is masked; a long one gives a random part."""
    audio, visual = (StreamBuilder(name, layout, len(videos), MAX_CUES) for name in ("audio", "visual"))
    shifts = draws.uniform(draws.derive(keys[:, None], "shift", np.arange(CLIPS)))
    for video, clips in enumerate(videos):
        for slot, clip in enumerate(clips):
            if clip:
                first = int(shifts[video, slot] * (max(clip.cues - CLIP_CUES, 0) + 1))
                cues = slice(first, first + CLIP_CUES)
                audio.put(video, slot * CLIP_CUES, clip.audio, cues)
                visual.put(video, slot * CLIP_CUES, clip.visual, cues)
    return audio.finish(), visual.finish()
