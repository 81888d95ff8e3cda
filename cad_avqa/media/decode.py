"""A clip as chunks of whole seconds, decoded in this process. `guard.Decoder` runs it in another."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from math import prod

import av
import numpy as np

from cad_avqa.errors import UserError
from cad_avqa.media import picture, picture_decord
from cad_avqa.media.demux import open_demuxer
from cad_avqa.media.sound import Soundtrack
from cad_avqa.media.survey import survey
from cad_avqa.media.timeline import Shot, Timeline
from cad_avqa.media.types import Chunk, DecoderName, Limits, Media, MediaError, Pulse, Want

CHUNK_BYTES = 2**25
PICTURES = {"pyav": picture.pictures, "decord": picture_decord.pictures}


def check_decoder(name: DecoderName) -> None:
    if name == "decord" and find_spec("decord") is None:
        raise UserError(
            "decord is not installed; run `pip install 'cad-avqa[decord]'`, or use --decoder pyav."
        )


def decode(
    media: Media,
    want: Want,
    limits: Limits = Limits(),  # noqa: B008 (frozen)
    name: DecoderName = "pyav",
    pulse: Pulse = lambda: None,
) -> Iterator[Chunk]:
    """Raises MediaError, possibly after some chunks, if the clip cannot be had whole and on time."""
    try:
        with open_demuxer(media, limits, pulse) as demuxer:
            timeline = survey(demuxer)
        if media.sound:
            with open_demuxer(media.sound, limits, pulse) as demuxer:
                timeline = replace(timeline, duration=max(timeline.duration, survey(demuxer).duration))
        audible = demuxer.sound is not None
        with ExitStack() as passes:
            shots = timeline.shots(want)
            images: Iterator[np.ndarray] = iter(())
            soundtrack = None
            if timeline.reel and shots:
                demuxer = passes.enter_context(open_demuxer(media, limits, pulse))
                images = PICTURES[name](demuxer, timeline.reel, shots)
            if audible and want.rate:
                demuxer = passes.enter_context(open_demuxer(media.sound or media, limits, pulse))
                soundtrack = Soundtrack(demuxer, want.rate, timeline.duration)
            yield from _chunks(timeline, want, deque(shots), images, soundtrack)
    except av.FFmpegError as error:
        raise MediaError(f"damaged or cut short ({error.strerror}); fetch it again") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise MediaError(f"cannot be read ({error.strerror}); check {media.path}") from None


def _chunks(
    timeline: Timeline,
    want: Want,
    shots: deque[Shot],
    images: Iterator[np.ndarray],
    soundtrack: Soundtrack | None,
) -> Iterator[Chunk]:
    frames_shape = (want.fps, *want.size, 3) if want.size and timeline.video else None
    bytes_a_second = 4 * (want.rate or 1) + (prod(frames_shape) if frames_shape else 0)
    step = max(1, CHUNK_BYTES // bytes_a_second)
    frame_mask = timeline.frame_mask()
    for first in range(0, timeline.seconds, step):
        count = min(step, timeline.seconds - first)
        frames = np.zeros((count, *frames_shape), np.uint8) if frames_shape else None
        stills = []
        while shots and shots[0].second < first + count:
            shot = shots.popleft()
            if frames is None or shot.slot is None:
                stills.append(next(images))
            else:
                frames[shot.second - first, shot.slot] = next(images)

        sound = np.zeros((count, want.rate), np.float32) if want.rate else None
        sound_mask = np.zeros(count, bool)
        if soundtrack:
            sound, covered = soundtrack.read(first, count)
            sound_mask = timeline.present(covered, first)
            sound[~sound_mask] = 0

        yield Chunk(
            first=first,
            total=timeline.seconds,
            video=timeline.video,
            sound=sound,
            sound_mask=sound_mask,
            frames=frames,
            frame_mask=frame_mask[first : first + count],
            stills=np.array(stills, np.uint8).reshape(-1, *want.still_size, 3),
        )
