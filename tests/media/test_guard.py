"""A file that hangs or crashes the decoder costs that file alone."""

import errno
import os
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from cad_avqa.media import Limits, Media, MediaError, Want
from cad_avqa.media.guard import Decoder
from tests.support.media import BOTH, RATE, heard, read_clip

BIG = Want(size=(2400, 2400))
"""One second to a chunk."""

# No file is known to crash FFmpeg, so the decoder's process is made to fail on opening certain names.
SABOTAGE = f"""
import ctypes, sys, time

def on_event(event, arguments):
    name = str(arguments[0]) if event == "open" else ""
    if name.endswith("crash.mp4"):
        ctypes.string_at(0)
    if name.endswith("outage.mp4"):
        raise OSError({errno.ESTALE}, "Stale file handle")

sys.addaudithook(on_event)
"""


def workers(parent=None):
    return [
        child for child in psutil.Process(parent).children() if "cad_avqa.media.worker" in child.cmdline()
    ]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def good(stored):
    return Media(str(stored("h264.mp4")))


@pytest.fixture
def endless(tmp_path):
    """Opening it never returns."""
    os.mkfifo(tmp_path / "endless.mp4")
    return Media(str(tmp_path / "endless.mp4"))


@pytest.fixture
def sabotaged(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


def assert_decodes(decoder, media):
    (chunk,) = decoder.decode(media, BOTH)
    assert heard(chunk) == [0, 1, 2, 3]


def test_one_process_serves_good_and_broken_files_and_ends_on_close(good, tmp_path):
    others = workers()
    with Decoder() as decoder:
        (chunk,) = decoder.decode(good, BOTH)
        running = workers()
        with pytest.raises(MediaError, match="No such file"):
            list(decoder.decode(Media(str(tmp_path / "gone.mp4")), BOTH))
        assert_decodes(decoder, good)
        assert workers() == running != others
    assert workers() == others
    assert np.array_equal(chunk.frames, read_clip(good).frames)


def test_a_hang_costs_one_file(good, endless):
    with Decoder(limits=Limits(decode_timeout=0.3)) as decoder:
        with pytest.raises(MediaError, match=r"hung for 0\.3 s"):
            list(decoder.decode(endless, BOTH))
        decoder.limits = Limits()
        assert_decodes(decoder, good)


def test_a_crash_costs_one_file(good, sabotaged):
    with Decoder() as decoder:
        with pytest.raises(MediaError, match=r"crashed the decoder \(Segmentation fault"):
            list(decoder.decode(Media("crash.mp4"), BOTH))
        assert_decodes(decoder, good)


def test_a_fault_of_the_storage_is_not_blamed_on_the_file(sabotaged):
    with Decoder() as decoder, pytest.raises(OSError, match="Stale file handle"):
        list(decoder.decode(Media("outage.mp4"), BOTH))


def test_a_kill_from_outside_loses_and_repeats_nothing(good):
    others = workers()
    with Decoder() as decoder:
        chunks = decoder.decode(good, BIG)
        first = next(chunks)
        (worker,) = set(workers()) - set(others)
        worker.kill()
        assert [first.first, *(chunk.first for chunk in chunks)] == [0, 1, 2, 3]


def test_an_abandoned_clip_does_not_leak_into_the_next(good):
    with Decoder() as decoder:
        next(decoder.decode(good, BIG))
        assert_decodes(decoder, good)


def test_a_decoder_that_cannot_start_is_not_blamed_on_the_file(good, tmp_path, monkeypatch):
    (tmp_path / "av.py").write_text("raise SystemExit(3)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Decoder() as decoder, pytest.raises(RuntimeError, match="did not start"):
        list(decoder.decode(good, BOTH))


def test_progress_is_reported_for_every_packet(good):
    pulses = []
    read_clip(good, Want(rate=RATE), pulse=lambda: pulses.append(None))
    assert len(pulses) > 100 + 2 * 4 * 48000 // 1024  # the survey reads both streams; then the sound again


def test_a_hung_decoder_ends_with_a_killed_parent_and_ignores_the_working_folder(good, endless, tmp_path):
    (tmp_path / "av.py").write_text("raise SystemExit('the working folder was on the import path')")
    script = (
        "from cad_avqa.media import Media, Want; from cad_avqa.media.guard import Decoder; import sys\n"
        "decoder = Decoder()\n"
        "for path in sys.argv[1:]: print(len(list(decoder.decode(Media(path), Want()))), flush=True)"
    )
    command = [sys.executable, "-P", "-c", script, good.path, endless.path]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline() == b"1\n"
        (worker,) = workers(parent.pid)
        parent.send_signal(signal.SIGKILL)
    wait_until(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
