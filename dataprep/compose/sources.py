"""Real stills and recordings, shared out so that no performance is in two splits."""

import re
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

import numpy as np
import xxhash
from PIL import Image, ImageOps

from cad_avqa.errors import UserError
from cad_avqa.media import Media, MediaError, Want
from cad_avqa.media.decode import decode
from cad_avqa.media.suffixes import SOUND_SUFFIXES, split_suffix
from dataprep.compose.performance import RATE, Cast, Performance, Recording
from dataprep.compose.settings import SPLITS

STILL_SUFFIXES = frozenset({"jpg", "jpeg", "png", "webp"})
FOLD = re.compile(r"(\d+)-")
LEAST_INSTRUMENTS = 4  # three on the stage and one off it
LARGEST_STILL = (448, 448)


def read_sources(folder: Path, picture: bool, pool: Executor) -> dict[str, Cast]:
    if not folder.is_dir():
        raise UserError(f"--sources {folder} is not a folder; check the path.")
    instruments = [one for one in _visible(folder) if one.is_dir()]
    if len(instruments) < LEAST_INSTRUMENTS:
        raise UserError(
            f"{folder} holds {len(instruments)} folders; give one for each of at least "
            f"{LEAST_INSTRUMENTS} instruments or classes of sound."
        )
    folds = {_fold(file) for one in instruments for file in _among(_visible(one), SOUND_SUFFIXES)}
    parts = {one.name: _by_fold(one, sorted(folds)) if folds else _by_performance(one) for one in instruments}
    read = partial(_read, picture=picture)
    return {split: {name: [*pool.map(read, parts[name][split])] for name in parts} for split in SPLITS}


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))


def _among(files: Sequence[Path], suffixes: frozenset[str]) -> list[Path]:
    return [file for file in files if split_suffix(file.name)[1] in suffixes]


def _fold(file: Path) -> int:
    if not (match := FOLD.match(file.name)):
        raise UserError(f"{file} has no fold; name it <fold>-…, or put it in a folder for its performance.")
    return int(match[1])


def _by_fold(folder: Path, folds: Sequence[int]) -> dict[str, list[list[Path]]]:
    """The last fold is the test split and the one before it the validation split."""
    held_out = dict(zip(reversed(folds), ("test", "val"), strict=False))
    parts = defaultdict(list)
    for file in _among(_visible(folder), SOUND_SUFFIXES):
        parts[held_out.get(_fold(file), "train")].append([file])
    if len(parts) < len(SPLITS):
        raise UserError(
            f"{folder} needs sounds in each of the last two folds and in an earlier one; add some."
        )
    return parts


def _by_performance(folder: Path) -> dict[str, list[list[Path]]]:
    """The seed plays no part, so clips composed with different seeds can be used together."""
    performances = [files for one in _visible(folder) if one.is_dir() and (files := _visible(one))]
    if len(performances) < len(SPLITS):
        raise UserError(
            f"{folder} holds {len(performances)} performances; "
            "give at least 3, one for each split, each in a folder of its own."
        )
    performances.sort(key=lambda files: xxhash.xxh3_64_intdigest(files[0].parent.name.encode()))
    test, val = (max(1, round(share * len(performances))) for share in (0.2, 0.15))
    return {
        "test": performances[:test],
        "val": performances[test:][:val],
        "train": performances[test + val :],
    }


def _read(files: Sequence[Path], picture: bool) -> Performance:
    where = files[0] if len(files) == 1 else files[0].parent
    stills = [_still(file) for file in _among(files, STILL_SUFFIXES)] if picture else []
    if picture and not stills:
        raise UserError(f"{where} has no stills; add some, or pass --sound-only.")
    recordings = [_recording(file) for file in _among(files, SOUND_SUFFIXES)]
    if not recordings:
        raise UserError(f"{where} has no recording; add one, or remove the folder.")
    return Performance(f"{where.parent.name}/{where.name}", recordings, stills)


def _still(file: Path) -> Image.Image:
    try:
        with Image.open(file) as image:
            image.thumbnail(LARGEST_STILL)
            return ImageOps.exif_transpose(image).convert("RGB")
    except OSError as error:
        raise UserError(f"{file} cannot be read ({error}); replace or remove it.") from None


def _recording(file: Path) -> Recording:
    try:
        seconds = [chunk.sound for chunk in decode(Media(str(file)), Want(rate=RATE))]
    except MediaError as error:
        raise UserError(f"{file} cannot be used: {error}.") from None
    recording = Recording.of(np.concatenate([one for one in seconds if one is not None]).ravel())
    if not len(recording.starts):
        raise UserError(f"{file} is silent; replace or remove it.")
    return recording
