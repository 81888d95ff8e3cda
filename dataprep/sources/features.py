"""Features that were made elsewhere: one `.npy` for each video and stream, with one row a second."""

import io
from dataclasses import dataclass
from math import isqrt

import numpy as np
import pyarrow as pa

from cad_avqa.errors import UserError
from cad_avqa.media import MediaError
from cad_avqa.storage import Place
from dataprep.sources.files import below, file_table, walk
from dataprep.sources.folders import notes_beside
from dataprep.sources.items import Item, Listing, item_table
from dataprep.sources.settings import InputSettings

OTHER_RATE = 1.5
"""A stream this many times as long as the other has not just ended later: its rows are not seconds."""


@dataclass(frozen=True)
class Features:
    """Both streams have the same number of seconds, and are zero where masked."""

    audio: np.ndarray | None
    """float32, seconds × channels."""
    visual: np.ndarray | None
    """float32, seconds × cells × channels."""
    audio_mask: np.ndarray
    visual_mask: np.ndarray


def list_features(settings: InputSettings) -> Listing:
    """The two folders' files, paired by id. A video that only one of them has lacks the other stream."""
    folders = {"path": settings.visual_features, "part": settings.audio_features}
    roots = {column: Place.of(folder) for column, folder in folders.items() if folder}
    pairs, *others = (_files(root, column) for column, root in roots.items())
    root = next(iter(roots.values()))
    for other in others:
        count = len(pairs) + len(other)
        pairs = pairs.join(other, "id", join_type="full outer")
        if len(pairs) == count:
            raise UserError(f"{root} and {roots['part']} share no file name; name a video alike in both.")
    notes = notes_beside(root, pairs["id"]) if settings.carried != "none" else {}
    return Listing(item_table(**{name: pairs[name].fill_null("") for name in pairs.column_names}, **notes))


def read_features(item: Item) -> Features:
    audio = _as_sound(_load(item.part), item.part) if item.part else None
    visual = _as_picture(_load(item.path), item.path) if item.path else None
    lengths = [0 if array is None else len(array) for array in (audio, visual)]
    seconds = max(lengths)
    if min(lengths) and seconds > min(lengths) + 1 and seconds >= OTHER_RATE * min(lengths):
        raise MediaError(
            f"it has {lengths[0]} rows of sound and {lengths[1]} of picture; resample both to one row a second"
        )
    masks = (np.arange(seconds) < length for length in lengths)
    return Features(_padded(audio, seconds), _padded(visual, seconds), *masks)


def _files(root: Place, column: str) -> pa.Table:
    files = file_table(walk(root, sized=False), root, frozenset({"npy"}))
    if not len(files):
        raise UserError(f"{root} holds no .npy files; check the path.")
    return pa.table({"id": files["id"], column: below(root, files["name"])})


def _load(url: str) -> np.ndarray:
    try:
        array = np.lib.format.read_array(io.BytesIO(Place(url).read_bytes()), allow_pickle=False)
    except (ValueError, FileNotFoundError, MemoryError) as error:
        raise MediaError(f"{url} is not a whole .npy array of numbers ({error}); save it again") from None
    if array.dtype.kind not in "fiu" or not array.size or not np.isfinite(array).all():
        raise MediaError(f"{url} is empty or holds something other than finite numbers; save it again")
    return array.astype(np.float32)


def _as_sound(array: np.ndarray, url: str) -> np.ndarray:
    match array.shape:
        case [seconds, channels] | [seconds, 1, channels] | [1, seconds, channels]:
            return array.reshape(seconds, channels)
    raise MediaError(f"{url} has shape {array.shape}; save it as seconds × channels")


def _as_picture(array: np.ndarray, url: str) -> np.ndarray:
    match array.shape:
        case [_, _]:
            return array[:, None]
        case [_, cells, _] if _is_square(cells):
            return array
        case [_, cells, _] if _is_square(cells - 1):  # a class token comes first, and is no cell
            return array[:, 1:]
        case [seconds, channels, height, width] if height == width:
            return array.reshape(seconds, channels, -1).swapaxes(1, 2)
        case [seconds, height, width, channels] if height == width:
            return array.reshape(seconds, -1, channels)
    raise MediaError(f"{url} has shape {array.shape}; save it as seconds × cells of a square grid × channels")


def _is_square(number: int) -> bool:
    return isqrt(number) ** 2 == number


def _padded(array: np.ndarray | None, seconds: int) -> np.ndarray | None:
    return None if array is None else np.pad(array, [(0, seconds - len(array))] + [(0, 0)] * (array.ndim - 1))
