from functools import cache

import pytest

from tests.support.media import write_media

B_FRAMES = {"picture_options": {"bf": "2"}}
VIDEOS = {
    "h264.mp4": {"muxing": {"movflags": "faststart"}},
    "index-last.mp4": {},
    "fragments.mp4": {"muxing": {"movflags": "frag_keyframe+empty_moov+delay_moov"}},
    "open-gop.mp4": {"picture_options": {"x264-params": "open-gop=1:b-adapt=0:scenecut=0", "g": "10"}},
    "hevc-10-bit.mp4": {"picture": "libx265", "pixels": "yuv420p10le"},
    "av1.mp4": {"picture": "libsvtav1"},
    "h264.mov": {"sound": "pcm_s16le"},
    "h264.mkv": {"sound": "flac"},
    "vp9.webm": {"picture": "libvpx-vp9", "sound": "libopus"},
    "mpeg4.avi": {"picture": "mpeg4", "sound": "libmp3lame", **B_FRAMES},
    "h264.avi": {"sound": "pcm_s16le"},
    "full-range.avi": {"picture": "mjpeg", "pixels": "yuvj420p", "sound": "ac3"},
    "h264.ts": {},
    "h264.m2ts": {"sound": "ac3"},
    "h264.flv": {},
    "spark.flv": {"picture": "flv", "sound": "libmp3lame", "rate": 44100},
    "mpeg2.mpg": {"picture": "mpeg2video", "sound": "mp2", **B_FRAMES},
    "h264.mpg": {"sound": "mp2"},
    "wmv2.wmv": {"picture": "wmv2", "sound": "wmav2"},
    "vp8.ogv": {"picture": "libvpx", "sound": "libopus"},
    "h263.3gp": {"picture": "h263", "rate": 8000, "layout": "mono"},
    "ffv1.nut": {"picture": "ffv1", "sound": "flac"},
    "late-clock.ts": {"start": 5},
    "late-clock.mp4": {"start": 5},
    "late-clock.mkv": {"start": 5},
    "wrapping-clock.ts": {"start": 2**33 / 90000 - 2},
    "surround.mp4": {"layout": "5.1"},
    "turned-left.mp4": {"rotation": 90},
    "turned-right.mov": {"rotation": -90},
    "upside-down.mp4": {"rotation": 180},
    "mirrored.mp4": {"mirrored": True},
}
SOUNDS = {
    name: {"picture": None, "sound": codec}
    for name, codec in {
        "pcm.wav": "pcm_s16le",
        "pcm.aiff": "pcm_s16be",
        "flac.flac": "flac",
        "mp3.mp3": "libmp3lame",
        "aac.m4a": "aac",
        "aac.aac": "aac",
        "vorbis.ogg": "vorbis",
        "opus.opus": "libopus",
        "wma.wma": "wmav2",
    }.items()
}


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """Gives the same four seconds, stored in one of the ways above."""
    folder = tmp_path_factory.mktemp("stored")
    return cache(lambda name: write_media(folder / name, **(VIDEOS | SOUNDS)[name]))


@pytest.fixture(params=VIDEOS)
def video(request, stored):
    return stored(request.param)


@pytest.fixture(params=SOUNDS)
def sound_file(request, stored):
    return stored(request.param)
