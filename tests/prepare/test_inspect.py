import os
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

from tests.support.prepare import inspected, run
from tests.support.runs import pretrain
from tests.support.shards import make_clips, write_shards


@pytest.fixture
def shards(tmp_path):
    return write_shards(tmp_path / "shards", make_clips(50), per_shard=5)


def flip(file, at):
    content = bytearray(file.read_bytes())
    content[at] ^= 1
    file.write_bytes(content)


def test_whole_shards_pass_and_show_their_text(shards, capsys):
    assert run("inspect", shards, "--verify", "--samples", 2) == 0
    printed = capsys.readouterr().out
    assert "50 in 10 shards" in printed and "verified" in printed
    assert printed.count("caption: a caption") == printed.count("question: w") == 2


def test_verify_names_every_missing_cut_and_altered_shard(shards, capsys):
    (shards / "shard-000000.tar").unlink()
    os.truncate(shards / "shard-000002.tar", 10240)
    flip(shards / "shard-000004.tar", 3000)
    flip(shards / "shard-000009.tar", -1)  # padding, which no clip's checksum covers
    assert inspected(capsys, shards)[0] == 0
    code, summary = inspected(capsys, shards, "--verify")
    found = {damage["file"][-5]: damage["problem"].split(":")[0] for damage in summary["damaged"]}
    assert code == 1 and found == {"0": "missing", "2": "cut", "4": "altered", "9": "altered"}


@pytest.mark.parametrize("column", ["id", "offset", "checksum", None])
def test_verify_finds_a_wrong_or_missing_index(shards, capsys, column):
    index = pq.read_table(shards / "index.parquet")
    (shards / "index.parquet").unlink()
    if column:
        place = index.column_names.index(column)
        pq.write_table(index.set_column(place, column, index[column][::-1]), shards / "index.parquet")
    code, summary = inspected(capsys, shards, "--verify")
    assert code == 1 and [damage["file"] for damage in summary["damaged"]] == ["index.parquet"]


def test_a_run_is_inspected_too(shards, tmp_path, capsys):
    pretrain(shards, tmp_path / "run", steps=2)
    code, summary = inspected(capsys, tmp_path / "run")
    assert (code, summary["step"], summary["finished"]) == (0, 2, True)
    assert run("inspect", tmp_path / "run") == 0 and "pretrain" in capsys.readouterr().out


def test_a_folder_of_something_else_is_one_line(tmp_path, capsys):
    assert run("inspect", tmp_path) == 2 and capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize(("module", "heavy"), [("cad_cli.plan", "ray"), ("dataprep.job", "torch")])
def test_inspecting_and_driving_load_no_models(shards, module, heavy):
    script = (
        f"import sys, {module}, cad_cli.main; cad_cli.main.main(['inspect', sys.argv[1]]);"
        f"sys.exit('torch' in sys.modules or {heavy!r} in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, shards], check=True)
