"""Tars of media, as video2dataset writes them: `key.mp4`, perhaps `key.m4a`, `key.txt` and `key.json`."""

import io
import json
import tarfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from cad_avqa.media import MediaError
from cad_avqa.media.suffixes import MEDIA_SUFFIXES, SOUND_SUFFIXES, VIDEO_SUFFIXES, split_suffix
from cad_avqa.storage import Place, explained
from dataprep.sources.files import is_hidden

NOTES = ["url", "caption", "question"]
KEYS = pa.schema(dict.fromkeys(["key", *NOTES], pa.string()))

Span = tuple[int, int]
"""The offset and size of a member."""


@dataclass(frozen=True)
class _Contents:
    members: dict[str, dict[str, Span]]
    """By key, then by extension."""
    whole: bool


def read_notes(read: Callable[[str], bytes | None]) -> dict[str, str]:
    """What a clip's `json` and `txt` files say about it. `read` gives the content for an extension."""
    about = {}
    with suppress(ValueError, TypeError):  # another program's notes
        about = dict(json.loads(read("json") or "{}"))
    notes = {name: value.strip() if isinstance(value := about.get(name), str) else "" for name in NOTES}
    return notes | {
        "caption": notes["caption"] or (read("txt") or b"").decode("utf-8-sig", "replace").strip()
    }


def list_tar(tar: Place) -> tuple[pa.Table, int]:
    """The key and notes of each clip, and how many downloads failed. The key "" stands for a lost end."""
    with suppress(FileNotFoundError, pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return _from_log(Place(f"{split_suffix(tar.url)[0]}.parquet"))
    contents = _contents(tar, tar.info().size)
    with _open(tar) as file:

        def notes(members: dict[str, Span]) -> dict[str, str]:
            return read_notes(lambda suffix: _read(file, members[suffix]) if suffix in members else None)

        rows = [
            {"key": key} | notes(members)
            for key, members in contents.members.items()
            if MEDIA_SUFFIXES & members.keys()
        ]
    return pa.Table.from_pylist(rows + [dict.fromkeys(KEYS.names, "")] * (not contents.whole), KEYS), 0


def find_members(tar: Place, key: str) -> list[Span]:
    """A clip's file, then its sound if that is stored apart."""
    contents = _contents(tar, tar.info().size)
    members = contents.members.get(key, {})
    pictures, sounds = (sorted(members.keys() & suffixes) for suffixes in (VIDEO_SUFFIXES, SOUND_SUFFIXES))
    if not pictures and not sounds:
        cause = f"holds no media for {key}" if contents.whole else "is cut short or is not a plain tar"
        raise MediaError(f"{tar} {cause}; fetch it again")
    for suffixes in (pictures, sounds):
        if len(suffixes) > 1:
            raise MediaError(f"{tar} holds both {key}.{suffixes[0]} and {key}.{suffixes[1]}; keep one")
    if not contents.whole and key == next(reversed(contents.members)):  # its sound may be what was lost
        raise MediaError(f"{tar} is cut short at {key}; fetch it again")
    return [members[suffix] for suffix in pictures + sounds]


def _from_log(log: Place) -> tuple[pa.Table, int]:
    """video2dataset's own table of a tar, which spares reading the tar's every header."""
    with explained(log), log.open() as file:
        parquet = pq.ParquetFile(file)
        if not {"key", "status"} <= set(parquet.schema_arrow.names):
            raise pa.ArrowInvalid("not video2dataset's table")
        table = parquet.read([*KEYS.names, "status"], use_threads=False)
    keys = pc.unique(table["key"])  # it has a row for each stream of a clip
    table = table.take(pc.index_in(keys, table["key"]))
    table = table.filter(pc.equal(table["status"], "success"))
    columns = {
        name: table[name].cast(pa.string()).fill_null("") if name in table.column_names else [""] * len(table)
        for name in KEYS.names
    }
    return pa.table(columns, KEYS), len(keys) - len(table)


@lru_cache(maxsize=8)
def _contents(tar: Place, size: int) -> _Contents:
    """`size` keeps a tar that has grown from being taken from the cache."""
    members: dict[str, dict[str, Span]] = defaultdict(dict)
    end = 0
    with _open(tar) as file:
        with suppress(tarfile.ReadError), tarfile.open(fileobj=file, mode="r:", errors="replace") as archive:
            for member in archive:
                end = archive.offset
                key, suffix = split_suffix(member.name.removeprefix("./"))
                if member.isfile() and not any(map(is_hidden, key.split("/"))):
                    members[key][suffix] = member.offset_data, member.size
        # tarfile takes a tar that stops between members for a whole one, but those end in a block of zeros.
        whole = end < size and _read(file, (end, tarfile.BLOCKSIZE)) == bytes(tarfile.BLOCKSIZE)
    return _Contents(dict(members), whole)


@contextmanager
def _open(tar: Place) -> Iterator[io.BufferedReader]:
    # The buffer lets one request read all of a clip's small members.
    with explained(tar), io.BufferedReader(tar.open(), 2**14) as file:
        yield file


def _read(file: io.BufferedReader, span: Span) -> bytes:
    file.seek(span[0])
    return file.read(span[1])
