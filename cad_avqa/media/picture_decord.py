"""Decoding the chosen frames with decord, for files on whose clock it agrees with FFmpeg's own."""

from collections.abc import Iterator, Sequence

import numpy as np

from cad_avqa.media.demux import Demuxer
from cad_avqa.media.timeline import ROUNDING, Reel, Shot
from cad_avqa.media.types import MediaError

FORMATS = {"mov", "matroska", "avi"}
"""Those in which decord finds a frame by its number."""


def pictures(demuxer: Demuxer, reel: Reel, shots: Sequence[Shot]) -> Iterator[np.ndarray]:
    """One upright RGB image for each shot."""
    import decord

    if demuxer.format not in FORMATS:
        raise _refused(f"cannot keep time in the {demuxer.format} format")
    try:
        readers = {size: _reader(demuxer, *size) for size in {shot.size for shot in shots}}
        numbers = _frame_numbers(demuxer, readers[shots[0].size], shots)
        for shot, number in zip(shots, numbers, strict=True):
            demuxer.pulse()
            yield readers[shot.size][number].asnumpy()
    except (decord.DECORDError, decord._ffi.base.DECORDLimitReachedError, RuntimeError):
        raise _refused("cannot decode this file") from None


def _reader(demuxer: Demuxer, height: int, width: int) -> "decord.VideoReader":  # type: ignore[name-defined]  # noqa: F821
    import decord

    demuxer.window.seek(0)
    source = demuxer.media.path if demuxer.media.size is None else demuxer.window
    return decord.VideoReader(source, width=width, height=height, num_threads=1)


def _frame_numbers(demuxer: Demuxer, reader: "decord.VideoReader", shots: Sequence[Shot]) -> list[int]:  # type: ignore[name-defined]  # noqa: F821
    stream = demuxer.picture
    start = float((stream.start_time or 0) * stream.time_base) - demuxer.zero
    times = reader.get_frame_timestamp(range(len(reader)))[:, 0].astype(float) + start
    wanted = np.array([shot.time for shot in shots])
    numbers = np.searchsorted(times, wanted - ROUNDING).clip(max=len(times) - 1)
    if np.abs(times[numbers] - wanted).max() > ROUNDING:
        raise _refused("would put this file's frames at the wrong times")
    return numbers.tolist()


def _refused(cause: str) -> MediaError:
    return MediaError(f"decord {cause}; use --decoder pyav")
