"""Local paths and `s3://` URLs behind one small type, with writes that appear whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
from pyarrow import fs

PARTIAL = ".partial"
"""The ending of a file or folder that is still being written."""


def sync(path: Path) -> None:
    """Force a file's content, or a folder's list of names, onto the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def partial_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write a local file that takes its name only once it is complete."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = partial_name(path)
    try:
        with staged.open("wb") as file:
            yield file
        sync(staged)
        staged.replace(path)
        sync(path.parent)
    finally:
        staged.unlink(missing_ok=True)


@cache
def _s3() -> fs.FileSystem:
    return fs.S3FileSystem()


@dataclass(frozen=True)
class Place:
    """A file or folder. Build one with `Place.of`, which makes a local path absolute."""

    url: str

    @classmethod
    def of(cls, where: "str | Path | Place") -> "Place":
        text = str(where)
        return cls(text.rstrip("/") if text.startswith("s3://") else str(Path(text).expanduser().absolute()))

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Place":
        return Place(f"{self.url}/{name}")

    @property
    def remote(self) -> bool:
        return self.url.startswith("s3://")

    @property
    def path(self) -> str:
        return self.url.removeprefix("s3://")

    @property
    def filesystem(self) -> fs.FileSystem:
        return _s3() if self.remote else fs.LocalFileSystem()

    def info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def exists(self) -> bool:
        return self.info().type != fs.FileType.NotFound

    def open(self) -> pa.NativeFile:
        """Open for reading at any offset."""
        return self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    @contextmanager
    def writing(self) -> Iterator[BinaryIO]:
        with replacing(Path(self.path)) as file:
            yield file
