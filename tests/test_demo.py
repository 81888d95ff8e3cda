import json

import pytest

from cad_avqa.training.run import Run
from tests.support.runs import cad, snapshot


@pytest.mark.cluster
@pytest.mark.timeout(1800)
def test_the_demo_learns_alignment_and_beats_question_only(tmp_path):
    done = cad("demo", "--out", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "composed" in done.stdout and done.stdout.endswith("report.html\n")
    ours, blind = (
        json.loads((tmp_path / run / "scores-test.json").read_text()) for run in ("cad", "question-only")
    )
    assert ours["accuracy"] >= blind["accuracy"] + 20 and len(ours["types"]) == 9
    held_out = Run(tmp_path / "pretrained").summary()["held_out"]
    assert min(held_out["within_clip_accuracy_1"], held_out["within_clip_accuracy_2"]) >= 15


def test_the_demo_leaves_other_work_alone(tmp_path):
    (tmp_path / "README.txt").write_text("mine")
    before = snapshot(tmp_path)
    done = cad("demo", "--out", tmp_path)
    assert done.returncode == 2 and "holds other work" in done.stderr and snapshot(tmp_path) == before
