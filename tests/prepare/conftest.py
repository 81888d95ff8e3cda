import contextlib
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.media import write_media
from tests.support.prepare import InlinePool, Watch, checksums
from tests.support.runs import started


@pytest.fixture
def inline(monkeypatch):
    """Jobs run without Ray."""
    for module in ("job", "plan"):
        monkeypatch.setattr(f"dataprep.{module}.Pool", InlinePool)
        monkeypatch.setattr(f"dataprep.{module}.ray_session", lambda address: contextlib.nullcontext())


@pytest.fixture(scope="session")
def videos(tmp_path_factory):
    """48 videos of 2 to 4 seconds, a sound file, a silent video and a broken file."""
    folder = tmp_path_factory.mktemp("videos")
    for seconds in (2, 3, 4):
        content = write_media(folder / f"{seconds}s-0.mp4", seconds=seconds).read_bytes()
        for copy in range(1, 16):
            (folder / f"{seconds}s-{copy}.mp4").write_bytes(content)
    write_media(folder / "in a folder" / "sound.v2.m4a", picture=None)
    write_media(folder / "silent.mp4", sound=None)
    (folder / "broken.mp4").write_bytes(content[: len(content) // 2])
    return folder


@dataclass(frozen=True)
class Unbroken:
    """A job on embedded Ray that nothing has disturbed."""

    videos: Path
    out: Path
    ending: tuple = ()

    def words(self, out, *more):
        settings = ["--preset", "small", "--no-captions", "--shard-clips", 3]
        return ["prepare", "--input", self.videos, "--out", out, *settings, *more]

    @property
    def checksums(self):
        return checksums(self.out)


@pytest.fixture(scope="session")
def unbroken(videos, tmp_path_factory):
    """Started among the user's own scripts, which must never be imported."""
    folder = tmp_path_factory.mktemp("unbroken")
    for name in ("dataprep", "finetune", "cluster", "torch"):
        (folder / f"{name}.py").write_text("raise SystemExit('imported from the working folder')")
    with contextlib.chdir(folder), started(*Unbroken(videos, folder).words("shards")) as process:
        ending = Watch(process).ending()
    assert ending[0] == 0, ending[1]
    return Unbroken(videos, folder / "shards", ending)
