"""Whatever the input is, as one table of clips in the order of their ids."""

from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from pyarrow import fs

from cad_avqa.errors import UserError
from cad_avqa.storage import Place
from cad_avqa.tables import is_table
from dataprep.sources.clip_lists import list_clips
from dataprep.sources.features import list_features
from dataprep.sources.files import parent, split_glob, walk
from dataprep.sources.folders import list_folder
from dataprep.sources.items import Listing, items_of
from dataprep.sources.settings import InputSettings


def list_items(settings: InputSettings) -> Listing:
    if bool(settings.input) == settings.features:
        raise UserError("Give either --input, or features with --audio-features and --visual-features.")
    if settings.sample is not None and settings.sample < 1:
        raise UserError(f"--sample is {settings.sample}; give a count of 1 or more.")
    items, dropped = _gather(settings)
    where = settings.input or settings.audio_features or settings.visual_features
    if not len(items):
        raise UserError(f"{where} holds no videos or sound files; check the path.")
    if settings.carried != "none":
        _check_carried(items, settings.carried.removesuffix("s"), where)

    order = pc.sort_indices(items["id"]).to_numpy()
    distinct = _without_repeats(items, order)
    chosen = distinct
    if settings.sample is not None and settings.sample < len(distinct):
        draws = _draws(items["id"], settings.seed)[distinct]
        chosen = distinct[np.sort(np.argpartition(draws, settings.sample)[: settings.sample])]
    dropped |= {"listed twice": len(order) - len(distinct), "not in the sample": len(distinct) - len(chosen)}

    for name in items.column_names:  # one at a time, so that the table is never held twice
        items = items.set_column(items.column_names.index(name), name, items[name].take(chosen))
        pa.default_memory_pool().release_unused()
    return Listing(items, {reason: count for reason, count in dropped.items() if count})


def _gather(settings: InputSettings) -> tuple[pa.Table, dict[str, int]]:
    listing = _list_input(Place.of(settings.input), settings) if settings.input else list_features(settings)
    return listing.items, dict(listing.dropped)


def _list_input(place: Place, settings: InputSettings) -> Listing:
    root, pattern = split_glob(place)
    kind = root.info().type
    if kind == fs.FileType.NotFound:
        raise UserError(f"{root} does not exist; check --input.")
    if kind == fs.FileType.File and is_table(root.url):
        return list_clips(root, settings)
    if settings.videos:
        raise UserError(f"--videos goes with a clip list, and {place} is not one; leave it out.")
    with_notes = settings.carried != "none"
    if kind == fs.FileType.Directory:
        return list_folder(root, walk(root, pattern), with_notes)
    folder, name = parent(root)
    return list_folder(folder, [name], with_notes)


def _check_carried(items: pa.Table, column: str, where: object) -> None:
    if not pc.any(pc.not_equal(items[column], "")).as_py():
        raise UserError(
            f"{where} carries no {column}s; add a `{column}` to each clip, or leave out --carried."
        )


def _without_repeats(items: pa.Table, order: np.ndarray) -> np.ndarray:
    """`order` less the rows that repeat the one before. Different clips with one id are an error."""
    ids = items["id"].take(order)
    repeats = np.flatnonzero(pc.equal(ids[1:], ids[:-1]).to_numpy()) + 1
    if not len(repeats):
        return order
    earlier, later = items.take(order[repeats - 1]), items.take(order[repeats])
    differs = (pc.not_equal(earlier[name], later[name]).fill_null(False) for name in items.column_names)
    if (clash := pc.index(reduce(pc.or_, differs), True).as_py()) >= 0:
        (one,), (other,) = items_of(earlier.slice(clash, 1)), items_of(later.slice(clash, 1))
        if one.file == other.file:
            raise UserError(
                f"The input lists {one.id} twice, with other times or words; keep one of the rows."
            )
        first, second = sorted([one.place.url, other.place.url])
        raise UserError(f"{first} and {second} both have the id {one.id}; rename or remove one.")
    return np.delete(order, repeats)


def _draws(ids: pa.ChunkedArray, seed: int) -> np.ndarray:
    """A random number for each clip that depends on nothing else, so a larger sample holds a smaller one."""
    blocks = (ids.slice(start, 2**16).cast(pa.binary()).to_pylist() for start in range(0, len(ids), 2**16))
    draws = (xxhash.xxh3_64_intdigest(name, seed % 2**64) for block in blocks for name in block)
    return np.fromiter(draws, np.uint64, len(ids))
