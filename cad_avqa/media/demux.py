"""A file's packets, with their times on the clip's clock."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain
from math import inf
from typing import NamedTuple

import av
from av.container import InputContainer
from av.stream import Discard, Disposition, Stream

from cad_avqa.media.timeline import Splicer, origin
from cad_avqa.media.types import Limits, Media, MediaError, Pulse
from cad_avqa.media.window import Window, open_window

REFERRING = {"concat", "dash", "hls", "image2", "imf", "lavfi", "rtp", "rtsp", "sap", "sdp", "vobsub"}
"""Formats that name other files or addresses."""
INDEXED = {"mov", "matroska", "wav", "flac"}
"""Formats in which a seek keeps exact times. The rest are read, though not decoded, from the start."""
SPLICED = {"mpegts", "mpeg", "ogg"}
"""Formats whose files can be joined end to end, so that their clock may jump."""
RUN_UP = 1.0
"""Seconds read before a cut, for sound decoders to settle."""


class Timed(NamedTuple):
    """A packet and its times, in seconds from the start of the clip."""

    packet: av.Packet
    shown: float | None
    decoded: float
    duration: float


@cache
def _self_contained_formats() -> str:
    names = av.formats_available - REFERRING
    return ",".join(name for name in names if not name.endswith("_pipe"))  # those are still images


def _pixel_cap(limits: Limits) -> dict[str, str]:
    # Stops the decoder before it allocates. The slack lets `Limits.check_frame` name the size.
    return {"max_pixels": str(min(4 * limits.max_pixels, 2**31 - 1))}


class Demuxer:
    """One pass over a file. Picture and sound each take their own, so no interleaving can fill memory."""

    def __init__(self, window: Window, media: Media, limits: Limits, pulse: Pulse) -> None:
        self.window, self.media, self.limits, self.pulse = window, media, limits, pulse
        self._open()
        self.format = self.container.format.name.split(",")[0]
        chosen = self.picture, self.sound
        self.zero = origin(*(start_of(stream) for stream in chosen)) + media.start
        """The file's own time at the start of the clip."""

    def _open(self) -> None:
        self.window.seek(0)
        # FFmpeg gets nameless bytes and no protocol, so there is nothing else that it could open.
        closed = {"protocol_whitelist": "none", "format_whitelist": _self_contained_formats()}
        # Some containers announce a stream only when it starts, which may be late.
        patient = {"analyzeduration": str(3600 * av.time_base), "probesize": str(2**26)}
        # An MP4's header says all that we need, so FFmpeg is kept from decoding frames to find out more.
        described = {"codec_whitelist": "none"} if self.window.at(4, 4) == b"ftyp" else {}
        try:
            self.container: InputContainer = av.open(
                self.window,
                "r",
                container_options=closed | patient | described,
                options=_pixel_cap(self.limits) | {"threads": "1"},
                metadata_errors="replace",
            )
        except av.FFmpegError as error:
            raise MediaError(
                f"not a whole, self-contained video or sound file ({error.strerror}); fetch it again"
            ) from None
        streams = self.container.streams
        moving = [stream for stream in streams.video if Disposition.attached_pic not in stream.disposition]
        self.picture = max(moving, key=_is_default, default=None)
        self.sound = max(streams.audio, key=_is_default, default=None)
        if not self.streams:
            raise MediaError("it holds neither picture nor sound; remove it from the input")
        for stream in self.streams:
            if stream.codec_context is None:
                raise MediaError(f"FFmpeg has no decoder for its {stream.type} stream; convert the file")
            stream.codec_context.thread_count = 1  # there is a decoder for each core already
        if self.picture:
            self.picture.codec_context.options = _pixel_cap(self.limits)

    @property
    def streams(self) -> list[Stream]:
        return [stream for stream in (self.picture, self.sound) if stream]

    def packets(self, kind: str | None = None) -> Iterator[Timed]:
        """The "video" or "audio" packets, or both, from a keyframe before the clip to the file's end."""
        packets = self._from_before_the_cut(kind)
        ticks = {stream.index: float(stream.time_base or 0) for stream in self.streams}
        wanted = {stream.index for stream in self.streams if kind in (None, stream.type)}
        expected = dict.fromkeys(ticks, self.zero - self.media.start)
        splicer = Splicer() if self.format in SPLICED else None
        for packet in packets:
            self.pulse()
            index, pts, dts = packet.stream_index, packet.pts, packet.dts
            if not packet.size and pts is None:  # PyAV's mark for the end of a stream
                continue
            tick = ticks[index]
            stamp = pts if dts is None else dts
            length = packet.duration or 0
            duration = length * tick if length < 2**31 else 0  # Ogg's last packet can wrap a negative length
            decoded = expected[index] if stamp is None else stamp * tick
            if splicer and stamp is not None and (shift := splicer.shift(index, decoded, duration)):
                decoded += shift
                packet.pts = pts = None if pts is None else pts + round(shift / tick)
            expected[index] = decoded + duration
            if index in wanted:
                shown = None if pts is None else pts * tick - self.zero
                yield Timed(packet, shown, decoded - self.zero, duration)

    def _from_before_the_cut(self, kind: str | None) -> Iterator[av.Packet]:
        if self.format in INDEXED and self.media.start > RUN_UP:
            with suppress(av.FFmpegError):
                self.container.seek(round((self.zero - RUN_UP) * av.time_base))
                packets = self._demux(kind)
                first = next(packets)
                if (inf if first.pts is None else first.pts * first.time_base) <= self.zero:
                    return chain([first], packets)
            self.container.close()  # the index is missing or led past the cut
            self._open()
        return self._demux(kind)

    def _demux(self, kind: str | None) -> Iterator[av.Packet]:
        # Every pass must splice alike, and that takes both streams.
        needed = [stream for stream in self.streams if kind in (None, stream.type) or self.format in SPLICED]
        for stream in self.container.streams:
            if stream not in needed:
                stream.discard = Discard.all
        return self.container.demux(needed)


@contextmanager
def open_demuxer(media: Media, limits: Limits, pulse: Pulse) -> Iterator[Demuxer]:
    with open_window(media) as window:
        demuxer = Demuxer(window, media, limits, pulse)
        try:
            yield demuxer
        finally:
            demuxer.container.close()


def _is_default(stream: Stream) -> bool:
    return Disposition.default in stream.disposition


def start_of(stream: Stream | None) -> float | None:
    if stream is None or stream.start_time is None or stream.time_base is None:
        return None
    return float(stream.start_time * stream.time_base)
