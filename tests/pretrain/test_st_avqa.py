"""Temporal alignment on ST-AVQA's two attentions over time."""

import pytest

from cad_avqa.models.settings import Architecture
from tests.support.runs import pretrain
from tests.support.shards import make_clips, write_shards


def held_out(folder, aligned, **changes):
    shards = write_shards(folder / "shards", make_clips(900, aligned=aligned), per_shard=300)
    network = Architecture(width=32, heads=4, contextual="none")
    return pretrain(shards, folder / "run", model="st-avqa", network=network, **changes).summary()["held_out"]


@pytest.mark.parametrize(("aligned", "least", "most"), [(True, 40, 100), (False, 0, 16)])
def test_both_attentions_learn_alignment_where_there_is_any(tmp_path, aligned, least, most):
    scores = held_out(tmp_path, aligned, steps=150)
    assert all(least < scores[f"within_clip_accuracy_{head}"] < most for head in (1, 2))


def test_the_literal_control_stays_at_chance(tmp_path):
    scores = held_out(tmp_path, True, steps=20, objective="literal")
    assert max(scores["accuracy_1"], scores["accuracy_2"]) < 5
