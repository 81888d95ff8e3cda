"""A work item is one clip to prepare. Millions are held as a table, and only a few as objects."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import xxhash

from cad_avqa.media import Media, MediaError
from cad_avqa.storage import Place
from dataprep.sources.tars import find_members

COPY_BYTES = 2**24

SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "source": pa.string(),
        "path": pa.string(),
        "bytes": pa.int64(),
        "part": pa.string(),
        "start": pa.float64(),
        "end": pa.float64(),
        "caption": pa.string(),
        "question": pa.string(),
    }
)


@dataclass(frozen=True)
class Item:
    id: str
    source: str
    """The video that the clip is from."""
    path: str
    """The file or tar. Empty if the clip's file was not found."""
    bytes: int | None = None
    """The size of that file, where the listing gave it."""
    part: str = ""
    """The clip's key within a tar, or the file of sound features that goes with a file of picture features."""
    start: float | None = None
    end: float | None = None
    caption: str = ""
    question: str = ""


@dataclass(frozen=True)
class Listing:
    items: pa.Table
    dropped: Mapping[str, int] = field(default_factory=dict)
    """How many clips of the input are not among the items, by reason."""


def item_table(**columns: pa.Array | pa.ChunkedArray) -> pa.Table:
    """Items from some of their columns. A clip is its own source unless it is given another."""
    count = len(columns["id"])
    empty, unknown = pa.repeat("", count), pa.nulls(count, pa.float64())
    defaults = dict.fromkeys(["path", "part", "caption", "question"], empty)
    defaults |= {"source": columns["id"], "bytes": unknown.view(pa.int64()), "start": unknown, "end": unknown}
    return pa.table(defaults | columns, SCHEMA)


def ranks(ids: pa.Array | pa.ChunkedArray, seed: int) -> np.ndarray:
    """A random number for each id. A tar's clips get neighbouring ones, so that it is searched only once."""

    def rank(name: bytes) -> int:
        own = xxhash.xxh3_64_intdigest(name, seed)
        tar, within, _ = name.partition(b".tar/")
        return (xxhash.xxh3_64_intdigest(tar, seed) >> 46 << 46) | own >> 18 if within else own

    return np.fromiter(map(rank, ids.cast(pa.binary()).to_pylist()), np.uint64, len(ids))


def items_of(table: pa.Table) -> list[Item]:
    return [Item(**row) for row in table.select(SCHEMA.names).to_pylist()]


@contextmanager
def open_item(item: Item) -> Iterator[Media]:
    """The item as a decoder takes it. What is remote lies in a temporary file meanwhile."""
    if not item.path:
        raise MediaError(f"no file was found for {item.source}; fetch it, or pass --videos or --skip-missing")
    place = Place(item.path)
    if not place.exists():
        raise MediaError(f"{place} does not exist; restore it, or take it out of the input")
    media = Media(place.url, item.start or 0.0, item.end)
    if place.url.lower().endswith(".tar"):
        main, *sound = (Media(place.url, offset=at, size=size) for at, size in find_members(place, item.part))
        media = replace(main, sound=sound[0] if sound else None)
    with ExitStack() as copies:
        yield _fetch(media, copies) if place.remote else media


def _fetch(media: Media, copies: ExitStack) -> Media:
    copy = copies.enter_context(tempfile.NamedTemporaryFile(prefix="cad-"))  # noqa: SIM115
    with Place(media.path).open() as remote:
        end = remote.size() if media.size is None else min(media.offset + media.size, remote.size())
        for position in range(media.offset, end, COPY_BYTES):
            copy.write(remote.read_at(min(COPY_BYTES, end - position), position))
    copy.flush()
    return replace(media, path=copy.name, offset=0, sound=media.sound and _fetch(media.sound, copies))
