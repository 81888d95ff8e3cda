"""Six clips of ten seconds become one timeline of 60 cues."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cad_avqa import draws
from cad_avqa.models.inputs import Stream
from cad_avqa.models.settings import MAX_CUES
from cad_avqa.shards.clip import Clip
from cad_avqa.shards.manifest import Layout
from cad_avqa.training.batches import StreamBuilder
from pretrain import CLIP_CUES, CLIPS


class Stitched(NamedTuple):
    audio: Stream
    visual: Stream
    questions: list[str]
    """Six for each video."""
    captions: list[str]
    """The same. A clip that has only a question gives that."""


def stitch(read: Callable[[int], Clip], videos: np.ndarray, keys: np.ndarray, layout: Layout) -> Stitched:
    """Join the clips whose numbers are in `videos` [B, 6]. A short one is masked; a long one gives a random part."""
    audio, visual = (StreamBuilder(name, layout, len(videos), MAX_CUES) for name in ("audio", "visual"))
    shifts = draws.uniform(draws.derive(keys[:, None], "shift", np.arange(CLIPS))).tolist()
    questions, captions = [""] * videos.size, [""] * videos.size
    for video, numbers in enumerate(videos.tolist()):
        for slot, number in enumerate(numbers):
            if number in numbers[:slot]:
                continue  # a video that spans two epochs met a clip again, which would give its seconds two labels
            clip = read(number)  # one at a time, so that it is copied while it is still in the CPU's cache
            first = int(shifts[video][slot] * (max(clip.cues - CLIP_CUES, 0) + 1))
            cues = slice(first, first + CLIP_CUES)
            audio.put(video, slot * CLIP_CUES, clip.audio, cues)
            visual.put(video, slot * CLIP_CUES, clip.visual, cues)
            questions[video * CLIPS + slot] = clip.question
            captions[video * CLIPS + slot] = clip.caption or clip.question
    return Stitched(audio.finish(), visual.finish(), questions, captions)
