"""The extensions that mark a file as media, in lower case and without the dot."""

_VIDEO = """264 265 3g2 3gp 3gpp amv asf avi divx dv dvr-ms f4v flv h264 h265 hevc ivf m1v m2t m2ts m2v m4v mkv
    mod mov mp4 mpe mpeg mpg mts mxf nut ogm ogv qt rm rmvb swf tod ts vob webm wmv wtv y4m"""
_SOUND = """aac ac3 aif aifc aiff amr ape au caf dts eac3 flac m4a m4b mka mp2 mp3 mpa oga ogg opus ra sph spx
    tta voc w64 wav weba wma wv"""

VIDEO_SUFFIXES = frozenset(_VIDEO.split())
SOUND_SUFFIXES = frozenset(_SOUND.split())
MEDIA_SUFFIXES = VIDEO_SUFFIXES | SOUND_SUFFIXES


def split_suffix(name: str) -> tuple[str, str]:
    """A name less its extension, and the extension in lower case."""
    stem, dot, suffix = name.rpartition(".")
    return (stem, suffix.lower()) if dot and "/" not in suffix else (name, "")
