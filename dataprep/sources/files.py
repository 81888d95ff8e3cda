"""Finding files below a folder, on a disk or on S3, and telling media from what lies beside it."""

import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from cad_avqa.errors import UserError
from cad_avqa.media.suffixes import split_suffix
from cad_avqa.storage import Place

BATCH_FILES = 2**16

Pattern = tuple[str, ...]
"""The parts of a glob that are still to be matched. With none left, everything matches."""


def is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def parent(place: Place) -> tuple[Place, str]:
    """The folder that holds a file, and the file's name."""
    folder, _, name = place.url.rpartition("/")
    return Place(folder), name


def split_glob(place: Place) -> tuple[Place, Pattern]:
    """The deepest folder that a path names outright, and the pattern below it."""
    root, pattern = place, ()
    while re.search(r"[*?[]", root.url) and not root.exists():
        root, name = parent(root)
        pattern = (name, *pattern)
    return root, pattern


def walk(root: Place, pattern: Pattern = ()) -> Iterator[str]:
    """The paths of the files below a folder, relative to it, without hidden ones."""
    if root.info().type != fs.FileType.Directory:
        raise UserError(f"{root} is not a folder; check the path.")
    return _walk(root, "", {pattern}, ())


def file_table(names: Iterable[str], root: Place, suffixes: frozenset[str]) -> pa.Table:
    """The `file` and the `id` of each name that has one of the suffixes."""
    schema = pa.schema({"file": pa.string(), "id": pa.string()})
    rows = ((name, parts[0]) for name in names if (parts := split_suffix(name))[1] in suffixes)
    batches = []
    while batch := list(islice(rows, BATCH_FILES)):
        try:
            batches.append(pa.record_batch(list(zip(*batch, strict=True)), schema=schema))
        except UnicodeEncodeError as error:
            raise UserError(f"{root} holds {error.object!a}, whose name is not UTF-8; rename it.") from None
    return pa.Table.from_batches(batches, schema)


def _walk(folder: Place, prefix: str, patterns: set[Pattern], above: tuple[Path, ...]) -> Iterator[str]:
    if not folder.remote:
        real = Path(folder.path).resolve()
        if real in above:  # a link back up
            return
        above = (*above, real)
    for name, is_folder in _entries(folder):
        if is_hidden(name):
            continue
        rest = (
            patterns if () in patterns else {left for pattern in patterns for left in _match(pattern, name)}
        )
        if is_folder and rest:
            yield from _walk(folder / name, f"{prefix}{name}/", rest, above)
        elif () in rest:
            yield prefix + name


def _match(pattern: Pattern, name: str) -> list[Pattern]:
    """What may be left of a pattern once it has taken one more name."""
    if not pattern:
        return [()]
    if pattern[0] == "**":
        return [pattern, *_match(pattern[1:], name)]
    return [pattern[1:]] if fnmatchcase(name, pattern[0]) else []


def _entries(folder: Place) -> Iterator[tuple[str, bool]]:
    if folder.remote:
        for info in folder.filesystem.get_file_info(fs.FileSelector(folder.path)):
            yield info.base_name, info.type == fs.FileType.Directory
        return
    # Arrow's own listing stats every file and holds them all, which is too much for millions.
    try:
        with os.scandir(folder.path) as entries:
            yield from ((entry.name, entry.is_dir()) for entry in entries)
    except PermissionError:
        raise UserError(f"{folder} may not be read; change its permissions, or use a glob.") from None
