"""Telling a file that was cut short from a short one. FFmpeg reads both without complaint."""

from collections.abc import Callable
from typing import Literal

from av.stream import Disposition

from cad_avqa.media.demux import Demuxer
from cad_avqa.media.types import MediaError
from cad_avqa.media.window import Window

TAIL = 2**17
"""Bytes in which the last Ogg page or MPEG packet must start."""
DURATION_SLACK = dict.fromkeys(["asf", "avi", "flv", "matroska", "mxf", "rm"], 1.0) | {
    "flac": 0.02,
    "wv": 0.02,
}
"""Formats whose header states the duration, and by how many seconds a whole file may fall short of it."""
MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
"""The id of the element that holds all the rest."""


def check_bytes(demuxer: Demuxer) -> None:
    """Refuse a file whose own structure reaches past its last byte."""
    size = demuxer.window.size
    indexes = [stream.index_entries for stream in demuxer.streams] if demuxer.format == "mov" else []
    indexed_past_end = any(index[-1].pos + index[-1].size > size for index in indexes if len(index))
    is_cut = _IS_CUT.get(demuxer.format)
    if indexed_past_end or (is_cut and is_cut(demuxer.window)):
        raise MediaError(f"cut short: the file stops after {size:,} bytes, before its end; fetch it again")


def check_duration(demuxer: Demuxer, end: float) -> None:
    """Refuse a file whose last packet, at `end` on its own clock, falls short of its stated duration."""
    container = demuxer.container
    timed = [
        stream
        for stream in container.streams
        if stream.type != "attachment" and Disposition.attached_pic not in stream.disposition
    ]
    if len(timed) > len(demuxer.streams) or demuxer.format not in DURATION_SLACK:
        return  # the stated duration may be that of another stream, or an estimate
    if demuxer.format == "avi" and _is_unknown(_number(demuxer.window.at(4, 4), "little")):
        return
    own = [
        float(stream.duration * stream.time_base) for stream in timed if stream.duration and stream.time_base
    ]
    stated = max(own, default=(container.duration or 0) / 1e6)
    if max(end, 0) < stated - DURATION_SLACK[demuxer.format]:
        raise MediaError(f"cut short: it holds {max(end, 0):.1f} of its {stated:.1f} s; fetch it again")


def _number(data: bytes, order: Literal["big", "little"] = "big") -> int:
    return int.from_bytes(data, order)


def _is_unknown(size: int) -> bool:
    """What programs put for a size when they write to a pipe."""
    return size == 2**32 - 1 or 2**31 - 2**13 <= size <= 2**31 + 2**6


def _boxes(file: Window) -> bool:
    """MP4 and its kin are boxes of stated size. Some cameras append data that is no box."""
    position = 0
    while len(header := file.at(position, 16)) >= 8:
        size = _number(header[8:]) if _number(header[:4]) == 1 else _number(header[:4])
        if position + size > file.size or size < 8:
            return size >= 8 and header[4:8] in (b"moov", b"moof", b"mdat")
        position += size
    return False


def _riff(file: Window) -> bool:
    """AVI, WAV and AIFF are chunks of stated size. An AVI over 1 GB has several."""
    position = 0
    while (header := file.at(position, 8))[:4] in (b"RIFF", b"FORM"):
        size = _number(header[4:], "little" if header[:4] == b"RIFF" else "big")
        if _is_unknown(size):
            return False
        position += 8 + size
    return position - 8 > file.size  # some writers count the header twice


def _matroska(file: Window) -> bool:
    """Elements are an id and a size, each as wide as its leading zeros say. A live recording leaves the size
    of the outer ones unknown, and then those within are followed."""
    position = 0
    while (header := file.at(position, 12)) and header[0] >= 0x10:
        field = header[9 - header[0].bit_length() :]
        width = 9 - _number(field[:1]).bit_length()
        unknown = 2 ** (7 * width) - 1
        size = _number(field[:width]) & unknown
        position += len(header) - len(field) + width + (0 if size == unknown else size)
        if header.startswith(MATROSKA_SEGMENT) and size != unknown:
            break
    return position > file.size


def _stated(position: int, width: int, order: Literal["big", "little"]) -> Callable[[Window], bool]:
    """For formats whose header holds the size of nearly the whole file."""
    return lambda file: file.size < _number(file.at(position, width), order) < 2 ** (8 * width - 1) - 1


def _caf(file: Window) -> bool:
    """Chunks of stated size, which is negative if unknown."""
    position = 8
    while len(header := file.at(position, 12)) == 12 and header[4] < 0x80:
        position += 12 + _number(header[4:])
    return position > file.size


def _asf(file: Window) -> bool:
    """The header object, then the data object; a broadcast leaves the second size near zero."""
    header = _number(file.at(16, 8), "little")
    return header + _number(file.at(header + 16, 8), "little") > file.size


def _flv(file: Window) -> bool:
    """Each tag is followed by its own size."""
    size = _number(file.at(file.size - 4, 4))
    return _number(file.at(file.size - 4 - size + 1, 3)) + 11 != size


def _ogg(file: Window) -> bool:
    """The last page is whole and closes its stream."""
    tail = file.at(max(file.size - TAIL, 0), TAIL)
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27:
        return True
    closes, body = page[5] & 4, 27 + page[26]
    return not closes or body + sum(page[27:body]) > len(page)


def _transport_stream(file: Window) -> bool:
    """Packets have a fixed size, and a sync byte 188 bytes (204 with error correction) before their end."""
    return not any(
        all(file.at(file.size - length - back * step, 1) == b"\x47" for back in range(3))
        for length, step in ((188, 188), (188, 192), (204, 204))
    )


def _program_stream(file: Window) -> bool:
    """The last packet states its size."""
    tail = file.at(max(file.size - TAIL, 0), TAIL)
    position = tail.rfind(b"\0\0\1\xba")
    if position < 0:
        return False
    position = tail.find(b"\0\0\1", position + 12)
    while 0 <= position < len(tail) - 5 and tail.startswith(b"\0\0\1", position):
        position += 6 + _number(tail[position + 4 : position + 6])
    return not 0 <= position <= len(tail) or (0 < len(tail) - position < 6 and tail[-4:] != b"\0\0\1\xb9")


def _nut(file: Window) -> bool:
    """The file ends with the size of its index."""
    return file.at(file.size - _number(file.at(file.size - 12, 8)), 2) != b"NX"


def _after_id3(file: Window) -> int:
    tag = file.at(0, 10)
    return 10 + sum(byte << 7 * n for n, byte in enumerate(tag[:5:-1])) if tag[:3] == b"ID3" else 0


def _adts(file: Window) -> bool:
    """Each frame of bare AAC states its size."""
    position = _after_id3(file)
    while (header := file.at(position, 6))[:1] == b"\xff":
        position += max(_number(header[3:]) >> 5 & 0x1FFF, 7)
    return position > file.size


def _mp3(file: Window) -> bool:
    """Most encoders state the stream's size in a first frame, named Xing or Info."""
    frame = file.at(_after_id3(file), 64)
    xing = max(frame.find(b"Xing"), frame.find(b"Info"))
    has_counts = xing >= 0 and _number(frame[xing + 4 : xing + 8]) & 3 == 3
    # Encoders differ on whether the size includes the tag.
    return has_counts and _number(frame[xing + 12 : xing + 16]) > file.size


_IS_CUT: dict[str, Callable[[Window], bool]] = {
    "aac": _adts,
    "aiff": _riff,
    "asf": _asf,
    "au": _stated(8, 4, "big"),
    "avi": _riff,
    "caf": _caf,
    "dv": lambda file: all(file.size % frame for frame in (120_000, 144_000)),
    "flv": _flv,
    "matroska": _matroska,
    "mov": _boxes,
    "mp3": _mp3,
    "mpeg": _program_stream,
    "mpegts": _transport_stream,
    "nut": _nut,
    "ogg": _ogg,
    "w64": _stated(16, 8, "little"),
    "wav": lambda file: _stated(20, 8, "little")(file) if file.at(0, 4) == b"RF64" else _riff(file),
}
