import csv
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cad_cli.main import main
from dataprep.compose import files
from dataprep.compose.sources import read_sources

FEW = ["--train", "3", "--val", "1", "--test", "2", "--unlabelled", "1"]


def run(out, *flags):
    return main(["compose", "--out", str(out), *map(str, flags)])


def content(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*_*.*")}


@pytest.fixture
def sources(tmp_path):
    random = np.random.default_rng(0)
    for instrument in "erhu", "harp", "oboe", "tuba":
        for performance in "abcd":
            (folder := tmp_path / "sources" / instrument / performance).mkdir(parents=True)
            files.write_sound(folder / "0.wav", random.uniform(-0.3, 0.3, 24000))
            Image.fromarray(random.integers(0, 255, (20, 30, 3), np.uint8)).save(folder / "0_1.jpg")
    return tmp_path / "sources"


def test_a_seed_decides_every_byte_and_a_larger_split_changes_no_clip(tmp_path, concerts):
    for name, seed in ("a", 0), ("b", 0), ("c", 1):
        assert run(tmp_path / name, *FEW, "--seed", seed) == 0
    a, b, c = (content(tmp_path / name) for name in "abc")
    assert len(a) == 7 and a == b and all(a[name] != c[name] for name in a)
    assert len({(tmp_path / name / "annotations/avqa-train.json").read_bytes() for name in "abc"}) == 2
    assert all(data == (concerts / name).read_bytes() for name, data in a.items())


def test_captions_name_exactly_what_sounds(concerts, plans_in):
    with (concerts / "captions.csv").open() as file:
        captions = {row["id"]: row["caption"] for row in csv.DictReader(file)}
    assert captions.keys() == {path.stem for path in concerts.glob("*/*.mp4")}
    for name, plan in plans_in(concerts).items():
        for player in plan["players"]:
            assert (player["instrument"].replace("_", " ") in captions[name]) == bool(player["seconds"])


def test_no_performance_is_in_two_splits_whatever_the_seed(tmp_path, sources, plans_in):
    used = defaultdict(set)
    for seed in 0, 1:
        out = tmp_path / str(seed)
        assert (
            run(
                out,
                "--sources",
                sources,
                "--seed",
                seed,
                *["--train", "9", "--val", "6", "--test", "6", "--unlabelled", "9"],
            )
            == 0
        )
        for plan in plans_in(out).values():
            used[plan["split"].replace("unlabelled", "train")] |= set(plan["performances"])
    assert sum(map(len, used.values())) == len(set.union(*used.values())) == 16


def test_every_real_instrument_is_in_every_split(real_data):
    with ThreadPoolExecutor(2) as pool:
        casts = read_sources(real_data / "instruments", True, pool)
    names = [one.name for cast in casts.values() for performances in cast.values() for one in performances]
    assert len(names) == len(set(names)) == 79
    assert all(len(cast) == 11 and all(cast.values()) for cast in casts.values())


def test_the_same_command_again_is_done_and_another_is_refused(tmp_path, capsys):
    assert run(tmp_path, *FEW) == run(tmp_path, *FEW) == 0
    before = content(tmp_path)
    assert run(tmp_path, *FEW, "--seed", 1) == run(tmp_path / "videos", *FEW) == 2
    errors = capsys.readouterr().err
    assert "other settings" in errors and "other work" in errors and content(tmp_path) == before


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: (folder / "harp/a/0.wav").write_text("text"), "0.wav cannot be used"),
        (lambda folder: files.write_sound(folder / "harp/a/0.wav", np.zeros(16000)), "0.wav is silent"),
        (lambda folder: (folder / "harp/a/0_1.jpg").write_text("text"), "0_1.jpg cannot be read"),
        (lambda folder: (folder / "harp/a/0_1.jpg").unlink(), "--sound-only"),
        (lambda folder: (folder / "harp").rename(folder / ".harp"), "at least 4"),
        (lambda folder: (folder / "lute").mkdir(), "0 performances"),
        (lambda folder: folder.rename(folder.with_name("moved")), "not a folder"),
    ],
)
def test_bad_sources_give_one_line_and_leave_nothing(tmp_path, sources, capsys, spoil, cause):
    spoil(sources)
    assert run(tmp_path / "out", *FEW, "--sources", sources) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line and len(list(tmp_path.iterdir())) == 1


def test_the_working_folder_is_filled_and_stays_itself(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".clips.killed.partial").mkdir()
    assert run(".", *FEW) == 0
    assert len(list(Path("videos").iterdir())) == 6 and Path("compose.json").exists()
    assert run("s3://lab/concerts", *FEW) == 2


def test_an_interrupt_leaves_nothing(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(files, "write_csv", interrupt)
    assert run(tmp_path / "out", *FEW) == 130
    assert not list(tmp_path.iterdir())
