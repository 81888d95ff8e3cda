"""Each mistake is one line with exit code 2, and changes nothing."""

import socket

import pytest

from tests.support.prepare import numbered, run, write_features
from tests.support.runs import snapshot

SMALL = "--preset small --input videos"
MISTAKES = {
    "--preset small --input absent --out new": "does not exist",
    "--preset small --input empty --out new": "holds no videos",
    "--preset small --out new": "--input",
    SMALL: "--out is missing",
    f"{SMALL} --out new --colour red": "--colour",
    f"{SMALL} --out new --config unknown.yaml": "colour",
    f"{SMALL} --out new --dtype int4": "int4",
    f"{SMALL} --out new --sample 0": "--sample cannot be 0",
    f"{SMALL} --out new --keep music": "AudioSet tags",
    f"{SMALL} --out new --picture absent": "does not exist",
    f"{SMALL} --out new --no-captions --carried captions": "--no-captions",
    f"{SMALL} --out new --carried captions --caption-model labels": "takes the place of a model",
    f"{SMALL} --out new --carried questions --question-model lab/t5": "takes the place of a model",
    f"{SMALL} --out new --music-threshold 0.2": "add --keep music",
    f"{SMALL} --out new --keep music --music-threshold 50": "cannot be 50",
    f"{SMALL} --out videos": "holds other work",
    f"{SMALL} --out unknown.yaml": "is a file",
    f"{SMALL} --out unknown.yaml/below": "unknown.yaml/below",
    f"{SMALL} --out gs://bucket/shards": "s3://",
    f"{SMALL} --out new --address ray://localhost:10001": "HOST:PORT",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("videos", "empty"):
        (tmp_path / name).mkdir()
    (tmp_path / "videos" / "a.mp4").write_bytes(b"never read")
    (tmp_path / "unknown.yaml").write_text("colour: red")
    return tmp_path


def refusal(folder, capsys, *words):
    capsys.readouterr()
    before = snapshot(folder)
    assert run("prepare", *words) == 2
    printed = capsys.readouterr()
    assert snapshot(folder) == before and not printed.out and printed.err.count("\n") == 1
    return printed.err


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_named(folder, capsys, words):
    assert MISTAKES[words] in refusal(folder, capsys, *words.split())


def test_a_cluster_that_does_not_answer_is_named(folder, capsys, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RAY_ADDRESS", address := f"127.0.0.1:{closed.getsockname()[1]}")
        assert f"Cannot join Ray at {address}" in refusal(folder, capsys, *SMALL.split(), "--out", "new")


@pytest.mark.usefixtures("inline")
def test_other_settings_on_the_same_out_are_named(folder, capsys):
    words = "--audio-features", write_features(folder / "features", numbered(3)), "--out", "out"
    assert run("prepare", *words) == 0
    error = refusal(folder, capsys, *words, "--dtype", "int8", "--seed", 3)
    assert "dtype is 'float16' there and 'int8' here" in error and "seed is 0 there and 3 here" in error
    wider = write_features(folder / "wider" / "features", ["new"], channels=9)
    assert "audio_channels is 8 there and 9 here" in refusal(folder, capsys, words[0], wider, *words[2:])


@pytest.mark.usefixtures("inline")
def test_a_submitted_jobs_own_folder_is_not_other_work(folder):
    (folder / "out" / "slurm").mkdir(parents=True)
    assert run("prepare", "--audio-features", write_features(folder / "features", ["a"]), "--out", "out") == 0
