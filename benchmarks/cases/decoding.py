"""Decoding one frame a second with sound, on one thread, against decord."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.baselines.decord_reading import read_clip
from benchmarks.clips import sample_videos
from benchmarks.contest import Result, contest
from cad_avqa.media import Media, Want
from cad_avqa.media.decode import decode

SIZE, RATE = (224, 224), 32_000

Decoded = list[tuple[np.ndarray, np.ndarray]]


def results(scratch: Path) -> Iterator[Result]:
    videos, note = sample_videos(scratch)

    def ours() -> Decoded:
        clips = [list(decode(Media(str(video)), Want(RATE, SIZE))) for video in videos]
        return [
            (
                np.concatenate([one.frames for one in chunks])[:, 0],
                np.concatenate([one.sound for one in chunks]),
            )
            for chunks in clips
        ]

    def theirs() -> Decoded:
        return [read_clip(str(video), SIZE, RATE) for video in videos]

    yield contest(
        "decoding 1 frame a second, with sound", 1.4, ours, {"decord": theirs}, _alike, rounds=3, note=note
    )


def _alike(ours: Decoded, theirs: Decoded) -> None:
    """The two pick neighbouring frames and resample differently, so compare pictures and each second's loudness."""
    for (frames, sound), (their_frames, their_sound) in zip(ours, theirs, strict=True):
        seconds = len(their_frames)
        assert len(frames) - seconds in (0, 1)
        assert np.corrcoef(frames[:seconds].ravel(), their_frames.ravel())[0, 1] > 0.8
        loudness = [one.std(axis=1) / one.std() for one in (sound[:seconds], their_sound)]
        assert np.median(np.abs(loudness[0] - loudness[1])) < 0.1
