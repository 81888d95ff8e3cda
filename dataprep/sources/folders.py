"""The clips in a folder: loose media files and the members of tars."""

from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from cad_avqa.media.suffixes import MEDIA_SUFFIXES, split_suffix
from cad_avqa.progress import say
from cad_avqa.shards.manifest import MANIFEST
from cad_avqa.storage import Place
from dataprep.sources.files import File, below, file_table
from dataprep.sources.items import Listing, item_table
from dataprep.sources.tars import NOTES, list_tar, read_notes

READERS = 16
"""Threads that wait on storage at once."""
COMPANIONS = {"json", "parquet", "txt"}
"""Kinds of file that belong beside media, and need no mention."""


def list_folder(root: Place, found: Iterable[File], with_notes: bool) -> Listing:
    tars: list[str] = []
    ours: set[str] = set()  # folders of shards: people put --out inside --input
    strays: Counter[str] = Counter()

    def sort_out() -> Iterator[File]:
        for file in found:
            suffix = split_suffix(file.name)[1]
            if suffix in MEDIA_SUFFIXES:
                yield file
            elif suffix == "tar":
                tars.append(file.name)
            elif file.name.endswith(MANIFEST) and b'"format_version"' in (root / file.name).read_bytes():
                ours.add(file.name.rpartition("/")[0])
            elif suffix not in COMPANIONS:
                strays[suffix] += 1

    files = file_table(sort_out(), root, MEDIA_SUFFIXES)
    notes = notes_beside(root, files["id"]) if with_notes else {}
    tables = [item_table(id=files["id"], path=below(root, files["name"]), bytes=files["bytes"], **notes)]
    failed = 0
    tars = [name for name in tars if name.rpartition("/")[0] not in ours]
    with ThreadPoolExecutor(READERS) as pool:
        listed = pool.map(list_tar, [root / name for name in tars])
        for name, (keys, failures) in zip(tars, listed, strict=True):
            tables.append(_tar_items(root, name, keys, with_notes))
            failed += failures
    items = pa.concat_tables(tables)
    if strays and len(items):
        kinds = ", ".join(f"{count} .{suffix}" for suffix, count in strays.most_common(5))
        say(f"Passing over files that are not media: {kinds}.")
    return Listing(items, {"video2dataset could not download it": failed})


def notes_beside(root: Place, ids: pa.ChunkedArray) -> dict[str, pa.ChunkedArray]:
    """Captions and questions from each file's `.txt` or `.json`."""

    def read(stem: str, suffix: str) -> bytes | None:
        place = root / f"{stem}.{suffix}"
        return place.read_bytes() if place.exists() else None

    schema = pa.schema(dict.fromkeys(NOTES, pa.string()))
    with ThreadPoolExecutor(READERS) as pool:
        notes = (
            pool.map(read_notes, [partial(read, stem) for stem in chunk.to_pylist()]) for chunk in ids.chunks
        )
        table = pa.Table.from_batches(
            [pa.RecordBatch.from_pylist(list(rows), schema) for rows in notes], schema
        )
    return {"caption": table["caption"], "question": table["question"]}


def _tar_items(root: Place, name: str, keys: pa.Table, with_notes: bool) -> pa.Table:
    ids = pc.binary_join_element_wise(name, keys["key"], "/")
    ids = pc.if_else(pc.equal(keys["key"], ""), name, ids)
    return item_table(
        id=ids,
        source=pc.if_else(pc.equal(keys["url"], ""), ids, keys["url"]),
        path=pa.repeat((root / name).url, len(keys)),
        part=keys["key"],
        **({"caption": keys["caption"], "question": keys["question"]} if with_notes else {}),
    )
