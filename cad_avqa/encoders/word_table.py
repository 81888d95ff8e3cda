"""GloVe's and fastText's text files, converted once into a table that processes share by memory mapping."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile, is_zipfile

import numpy as np
import xxhash

from cad_avqa.encoders.names import shown
from cad_avqa.encoders.weights import caching, not_a
from cad_avqa.errors import UserError
from cad_avqa.progress import say

WORDS_KIND = "a GloVe or fastText text file or a BERT-like model"


@dataclass(frozen=True)
class WordTable:
    keys: np.ndarray
    """The words' hashes, sorted. A dictionary of a million words would cost every loader worker 100 MB."""
    rows: np.ndarray
    """Each key's row in `vectors`."""
    vectors: np.ndarray

    @classmethod
    def open(cls, folder: Path) -> "WordTable":
        keys, rows = np.asarray(np.load(folder / "index.npy", mmap_mode="r"))
        vectors = np.memmap(folder / "vectors.f32", np.float32, "r")
        return cls(keys, rows, np.asarray(vectors).reshape(len(keys), -1))

    def look_up(self, words: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The words' vectors, and which of them the table has."""
        wanted = np.array([xxhash.xxh3_64_intdigest(word.encode()) for word in words], np.uint64)
        places = np.minimum(self.keys.searchsorted(wanted), len(self.keys) - 1)
        return self.vectors[self.rows[places]], self.keys[places] == wanted


def convert(name: str, source: Path, target: Path) -> None:
    try:
        with caching(target) as staged:
            if not target.exists():
                say(f"Indexing the word vectors of {shown(name)}. This happens once.")
                with _open_text(source) as lines:
                    _write(_entries(lines), staged)
    except (ValueError, BadZipFile) as error:
        raise not_a(name, WORDS_KIND, error) from None
    except OSError as error:
        raise UserError(
            f"{target} cannot be written ({error.strerror}); make room, or set HF_HOME."
        ) from None


def _write(entries: Iterable[tuple[bytes, np.ndarray]], folder: Path) -> None:
    folder.mkdir()
    hashes = []
    with (folder / "vectors.f32").open("wb") as vectors:
        for word, vector in entries:
            hashes.append(xxhash.xxh3_64_intdigest(word))
            vectors.write(vector.tobytes())
    if not hashes:
        raise ValueError("it holds no vectors")
    keys = np.array(hashes, np.uint64)
    rows = keys.argsort(kind="stable")
    np.save(folder / "index.npy", np.stack([keys[rows], rows.astype(np.uint64)]))


def _entries(lines: Iterable[bytes]) -> Iterator[tuple[bytes, np.ndarray]]:
    width = 0
    for number, line in enumerate(lines, 1):
        fields = line.rstrip().split(b" ")
        if fields == [b""] or (number == 1 and len(fields) == 2):  # fastText opens with its count and width
            continue
        width = width or len(fields) - 1
        try:
            vector = np.array(fields[1:][-width:], np.float32)
        except ValueError:
            vector = np.empty(0, np.float32)
        if not 0 < len(vector) == width:
            raise ValueError(f"line {number} is not a word and its numbers")
        yield b" ".join(fields[:-width]), vector  # a few of GloVe's words hold spaces


@contextmanager
def _open_text(source: Path) -> Iterator[IO[bytes]]:
    if not is_zipfile(source):
        with source.open("rb") as text:
            yield text
        return
    # GloVe's archive has a file for each width; the largest is the 300-wide one.
    with ZipFile(source) as archive, archive.open(max(archive.infolist(), key=lambda m: m.file_size)) as text:
        yield text
