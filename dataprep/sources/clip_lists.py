"""Clip lists: a video, a start and an end in each row, over files that the user has downloaded."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cad_avqa.errors import UserError
from cad_avqa.media.suffixes import MEDIA_SUFFIXES, split_suffix
from cad_avqa.progress import say
from cad_avqa.storage import Place
from cad_avqa.tables import read_table
from dataprep.sources.files import below, file_table, parent, repeats, walk
from dataprep.sources.items import Listing, item_table
from dataprep.sources.settings import InputSettings
from dataprep.sources.times import cuts, is_span, is_time

_IN_SECONDS = ["{}", "{} time", "{} s", "{} sec", "{} seconds", "{} time s", "{} time sec", "{} time seconds"]


def _timed(*words: str) -> list[str]:
    return [form.format(word) for word in words for form in _IN_SECONDS]


COLUMNS = {
    "video_id": ["youtube_id", "ytid", "vid", "video", "video_name", "media", "id"],
    "path": ["file", "file_name", "file_path", "video_path", "video_file"],
    "clip_id": [],
    "start": _timed("start", "begin", "from", "time start", "clip start"),
    "end": _timed("end", "stop", "to", "time end", "clip end"),
    "duration": _timed("duration", "length"),
    "start in another unit": ["start ms", "start time ms", "start frame"],
    "span": ["segment", "clips", "start end"],
    "caption": ["text", "description"],
    "question": [],
}
_MEDIA_SUFFIX = rf"(?i)\.({'|'.join(sorted(MEDIA_SUFFIXES))})$"

Texts = pa.ChunkedArray


def list_clips(place: Place, settings: InputSettings) -> Listing:
    rows = read_table(place, COLUMNS, required=[("video_id", "path")], headerless=_name_cells)
    given = set(rows.column_names)
    if "start in another unit" in given and "start" not in given:
        raise UserError(f"{place} counts frames or milliseconds; give columns start and end, in seconds.")
    if not given & {"start", "end", "span"}:
        say(f"{place} has no start and end columns, so each of its files is taken whole.")
        rows = rows.drop_columns(list(given & {"duration"}))
    starts, ends = cuts(rows, place)
    folder = Place.of(settings.videos) if settings.videos else parent(place)
    videos, paths = (_names(rows, column, folder) for column in ("video_id", "path"))
    names = _without_suffix(pc.coalesce(videos, paths))
    if names.null_count:
        row = rows["row"][pc.index(names.is_null(), True).as_py()]
        raise UserError(f"{place}: row {row} names no video; fill it in, or remove the row.")

    files, sources = _locate([paths, videos], folder)
    if len(rows) and files.null_count == len(rows):
        raise UserError(
            f"{folder} holds none of the videos in {place}, such as {names[0]}; name their folder with --videos."
        )
    whole = np.isnan(starts)
    start_texts, end_texts = (pa.array(times, mask=whole).cast(pa.string()) for times in (starts, ends))
    ids = pc.binary_join_element_wise(names, start_texts, end_texts, "_", null_handling="skip")
    if "path" in given and "video_id" in given:
        ready_cut = _is_ready_cut(sources, names, start_texts)
        whole |= ready_cut.to_numpy()
        sources = pc.if_else(ready_cut, names, sources)
    items = item_table(
        id=pc.coalesce(_or_null(rows["clip_id"]), ids) if "clip_id" in given else ids,
        source=pc.coalesce(sources, names),
        path=files.fill_null(""),
        start=pa.array(starts, mask=whole),
        end=pa.array(ends, mask=whole),
        **{name: rows[name] for name in given & {"caption", "question"} if settings.carried != "none"},
    )
    if not settings.skip_missing:
        return Listing(items)
    return Listing(items.filter(files.is_valid()), {"its video is missing": files.null_count})


def _name_cells(cells: list[str]) -> list[str] | None:
    """The lists that come without a header: ACAV100M's, its pipeline's `output.csv`, and bare paths."""
    while cells and not cells[-1]:
        cells = cells[:-1]
    match cells:
        case [_, _, _, span] if is_span(span):
            return ["", "path", "video_id", "span"]
        case [_, span] if is_span(span):
            return ["video_id", "span"]
        case [video, start, end, *_] if video and is_time(start) and is_time(end):
            return ["video_id", "start", "end"]
        case [path] if split_suffix(path)[1] in MEDIA_SUFFIXES:
            return ["path"]
    return None


def _names(rows: pa.Table, column: str, folder: Place) -> Texts:
    """As the folder's listing would spell them, and null where empty."""
    if column not in rows.column_names:
        return pa.chunked_array([pa.nulls(len(rows), pa.string())])
    names = pc.replace_substring(rows[column], "\\", "/")
    if pc.any(pc.match_substring(names, "/")).as_py():
        names = pc.replace_substring_regex(names, rf"^(\./|{re.escape(folder.url)}/)", "")
    return _or_null(names)


def _locate(choices: list[Texts], folder: Place) -> tuple[Texts, Texts]:
    """The file that each row names in the first of its choices to be found, and that file's id."""
    files = file_table(walk(folder, sized=False), folder, MEDIA_SUFFIXES)
    found = np.full(len(choices[0]), -1)
    for names in choices:
        spellings = _spellings(files)
        while len(pending := np.flatnonzero((found < 0) & names.is_valid().to_numpy())):
            if (spelling := next(spellings, None)) is None:
                break
            found[pending] = _find(names.take(pending), spelling, files["name"], folder)
    located = files.take(pa.array(found, mask=found < 0))
    # A path that leads out of the folder is taken on trust, and fails in the worker if it is wrong.
    named = pc.coalesce(*choices)
    outside = pc.if_else(pc.match_substring_regex(named, r"^(/|\.\./|s3://)"), named, None)
    names = pc.coalesce(outside, located["name"])
    paths = pc.if_else(pc.match_substring_regex(names, "^(/|s3://)"), names, below(folder, names))
    return paths, pc.coalesce(_without_suffix(outside), located["id"])


def _spellings(files: pa.Table) -> Iterator[Texts]:
    """A file goes by its path or its bare name, with or without the extension."""
    yield files["id"]
    yield files["name"]
    if pc.any(pc.match_substring(files["name"], "/")).as_py():
        yield _bare(files["id"])
        yield _bare(files["name"])


def _find(names: Texts, spelling: Texts, files: Texts, folder: Place) -> np.ndarray:
    """Where each name is among the files, or -1."""
    found = pc.index_in(names, spelling).fill_null(-1).to_numpy()
    earlier, later = repeats(spelling)
    for clash in np.flatnonzero(np.isin(earlier, found))[:1]:
        one, other = sorted([files[earlier[clash]].as_py(), files[later[clash]].as_py()])
        raise UserError(
            f"{folder / one} and {folder / other} both go by {spelling[later[clash]]}; "
            "remove one, or give its path in the clip list."
        )
    return found


def _is_ready_cut(file_ids: Texts, videos: Texts, starts: pa.Array) -> Texts:
    """ACAV100M's pipeline names the clip that it has cut from second 69 of a video `<video>_069`."""
    named = pc.replace_substring_regex(_bare(file_ids), r"_0*(\d+)$", r"_\1")
    return pc.equal(named, pc.binary_join_element_wise(videos, starts, "_")).fill_null(False)


def _without_suffix(names: Texts) -> Texts:
    return pc.replace_substring_regex(names, _MEDIA_SUFFIX, "")


def _bare(paths: Texts) -> Texts:
    return pc.replace_substring_regex(paths, "^.*/", "")


def _or_null(texts: Texts) -> Texts:
    return pc.if_else(pc.equal(texts, ""), None, texts)
