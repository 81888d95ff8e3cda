"""The decoder in a process of its own, so that a file which hangs or crashes it costs only that file."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing import Pipe
from typing import Self

from cad_avqa.media.types import Chunk, DecoderName, Limits, Media, MediaError, Want


class _Died(Exception):
    pass


class _Child:
    """A running `cad_avqa.media.worker`."""

    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "cad_avqa.media.worker", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.PIPE,  # never written: it closes when this process ends, however it ends
                stdout=subprocess.DEVNULL,
                process_group=0,  # Ctrl-C is for its parent to handle
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            )
        self.ready = False
        self.busy = False

    def decode(self, media: Media, want: Want, limits: Limits, name: DecoderName) -> Iterator[Chunk]:
        self.busy = True
        with self._watching():
            self.ready = self.ready or self.connection.recv()  # a slow start is not the file's fault
            self.connection.send((media, want, limits, name))
        while self.busy:
            match self._receive(limits.decode_timeout):
                case Chunk() as chunk:
                    self.busy = not chunk.last
                    yield chunk
                case Exception() as error:
                    self.busy = False
                    raise error

    def _receive(self, timeout: float) -> object:
        with self._watching():
            if self.connection.poll(timeout):
                return self.connection.recv()
        self.process.kill()
        raise MediaError(f"the decoder hung for {timeout:g} s; convert the file, or raise --decode-timeout")

    @contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError):
            code = self.process.wait()
            raise _Died(signal.strsignal(-code) if code < 0 else f"exit code {code}") from None

    def stop(self) -> None:
        self.process.kill()
        self.process.communicate()
        self.connection.close()


class Decoder:
    """Decodes one clip at a time. Give each thread its own."""

    def __init__(self, name: DecoderName = "pyav", limits: Limits = Limits()) -> None:  # noqa: B008 (frozen)
        self.name, self.limits = name, limits
        self._child: _Child | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._child:
            self._child.stop()
            self._child = None

    def decode(self, media: Media, want: Want) -> Iterator[Chunk]:
        """Raises MediaError if the file is at fault and OSError if the storage is, perhaps after a chunk."""
        given = -1
        for _ in range(2):  # the first death may have come from outside, and then the file is not to blame
            child = self._idle_child()
            try:
                for chunk in child.decode(media, want, self.limits, self.name):
                    if chunk.first > given:
                        given = chunk.first
                        yield chunk
                return
            except _Died as died:
                cause = str(died)
        if not child.ready:
            raise RuntimeError(f"the decoder's process did not start ({cause})")
        raise MediaError(f"it crashed the decoder ({cause}); convert the file")

    def _idle_child(self) -> _Child:
        if self._child and self._child.busy:  # dead, hung, or in the middle of a clip that was abandoned
            self.close()
        self._child = self._child or _Child()
        return self._child
