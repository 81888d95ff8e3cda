"""Decoding sound to mono, with every sample placed by its timestamp."""

from collections.abc import Iterator

import av
import numpy as np

from cad_avqa.media.demux import RUN_UP, Demuxer
from cad_avqa.media.types import MediaError

JITTER = 0.1
"""Timestamps this many seconds off the count of samples are rounding; more is a gap or an overlap."""
STRAY_MP3_PACKETS = 4
"""Tags and padding in an MP3 stream reach the decoder as packets that it rejects."""

Piece = tuple[int, np.ndarray]
"""Samples, and the place of the first in the clip."""


class Soundtrack:
    """Hands out a clip's sound in order, some seconds at a time."""

    def __init__(self, demuxer: Demuxer, rate: int, duration: float) -> None:
        self._rate, self._end = rate, round(duration * rate)
        self._pieces = _pieces(_frames(demuxer, duration), rate)
        self._piece = next(self._pieces, None)

    def read(self, first: int, seconds: int) -> tuple[np.ndarray, np.ndarray]:
        """Seconds × rate samples, and the share of each second that has sound."""
        start = first * self._rate
        stop = min(start + seconds * self._rate, self._end)
        sound = np.zeros((seconds, self._rate), np.float32)
        filled = np.zeros(sound.shape, bool)
        while self._piece:
            place, samples = self._piece
            low, high = max(place, start), min(place + len(samples), stop)
            if low < high:
                sound.ravel()[low - start : high - start] = samples[low - place : high - place]
                filled.ravel()[low - start : high - start] = True
            if place + len(samples) > stop:
                break
            self._piece = next(self._pieces, None)
        if not np.isfinite(sound).all():
            raise MediaError("its sound holds samples that are not numbers; convert it again")
        return sound, np.count_nonzero(filled, axis=1) / self._rate


class _Run:
    """Frames of one format that follow each other without a gap."""

    def __init__(self, frame: av.AudioFrame, time: float, rate: int) -> None:
        self._format, self.end, self._place = _format(frame), time, round(time * rate)
        self._queue = av.AudioFifo()  # resampling a second at a time costs far fewer calls
        # FFmpeg's mix to mono keeps the power of a pair of channels, which would make stereo the louder.
        gain = {"rematrix_volume": str(0.5**0.5)} if frame.layout.nb_channels > 1 else {}
        self._resampler = av.AudioResampler("flt", "mono", rate, options=gain, threads=1)

    def continues(self, frame: av.AudioFrame, time: float | None) -> bool:
        return (time is None or abs(time - self.end) < JITTER) and _format(frame) == self._format

    def add(self, frame: av.AudioFrame) -> Iterator[Piece]:
        frame.pts = None
        self._queue.write(frame)
        self.end += frame.samples / frame.sample_rate
        if self._queue.samples >= frame.sample_rate:
            yield from self._resample(self._queue.read())

    def finish(self) -> Iterator[Piece]:
        if self._queue.samples:
            yield from self._resample(self._queue.read())
        yield from self._resample(None)

    def _resample(self, frame: av.AudioFrame | None) -> Iterator[Piece]:
        for mono in filter(None, self._resampler.resample(frame)):
            yield self._place, mono.to_ndarray()[0]
            self._place += mono.samples


def _pieces(frames: Iterator[tuple[float | None, av.AudioFrame]], rate: int) -> Iterator[Piece]:
    run = None
    for time, frame in frames:
        if run is None:
            run = _Run(frame, time or 0.0, rate)
        elif not run.continues(frame, time):
            yield from run.finish()
            run = _Run(frame, run.end if time is None else time, rate)
        yield from run.add(frame)
    if run:
        yield from run.finish()


def _frames(demuxer: Demuxer, duration: float) -> Iterator[tuple[float | None, av.AudioFrame]]:
    """Frames from just before the clip to just after it, with their times where they have any."""
    packets = demuxer.packets("audio")
    assert demuxer.sound is not None
    codec, tick = demuxer.sound.codec_context, float(demuxer.sound.time_base or 0)
    forgiven = STRAY_MP3_PACKETS if codec.name.startswith("mp3") else 0
    first = True  # a recording or a seek may begin inside a packet
    for packet, _, time, length in packets:
        if time > duration + JITTER:
            break
        if time + length < -RUN_UP or not packet.size:
            continue
        try:
            frames = codec.decode(packet)
        except av.FFmpegError:
            frames, forgiven = [], forgiven - (not first)
            if forgiven < 0:
                raise MediaError(
                    f"the sound is damaged or cut short near second {max(time, 0):.0f} of the clip; "
                    "fetch it again"
                ) from None
        for frame in frames:
            yield (time if first else None) if frame.pts is None else frame.pts * tick - demuxer.zero, frame
        first = False
    yield from ((None, frame) for frame in codec.decode(None))


def _format(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate
