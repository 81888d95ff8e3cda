"""A file, or one member of a tar, as the only bytes that a decoder can see."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cad_avqa.media.types import Media, MediaError


class Window:
    def __init__(self, descriptor: int, offset: int, size: int) -> None:
        self.size = size
        self._descriptor, self._offset, self._position = descriptor, offset, 0

    def at(self, position: int, count: int) -> bytes:
        """Up to `count` bytes, without moving the position."""
        count = min(count, self.size - position)
        return os.pread(self._descriptor, count, self._offset + position) if position >= 0 < count else b""

    def read(self, count: int = -1) -> bytes:
        data = self.at(self._position, self.size if count < 0 else count)
        self._position += len(data)
        return data

    def seek(self, position: int, whence: int = os.SEEK_SET) -> int:
        self._position = position + (0, self._position, self.size)[whence]
        return self._position

    def tell(self) -> int:
        return self._position


@contextmanager
def open_window(media: Media) -> Iterator[Window]:
    with Path(media.path).open("rb", buffering=0) as file:
        available = os.fstat(file.fileno()).st_size - media.offset
        size = available if media.size is None else media.size
        if size > available:
            raise MediaError("cut short: the tar ends inside this file; fetch the tar again")
        if not size:
            raise MediaError("the file is empty; fetch it again")
        yield Window(file.fileno(), media.offset, size)
