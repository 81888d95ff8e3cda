import numpy as np
import pytest

from cad_avqa.errors import UserError
from cad_avqa.media import MediaError
from dataprep.sources.features import read_features
from tests.support.inputs import listed

AUDIO = np.arange(5 * 3, dtype=np.float32).reshape(5, 3)
VISUAL = np.arange(5 * 4 * 6, dtype=np.float16).reshape(5, 4, 6)


def items(folder, audio, visual):
    for stream, arrays in {"audio": audio, "visual": visual}.items():
        (folder / stream).mkdir()
        for name, array in arrays.items():
            np.save(folder / stream / f"{name}.npy", array)
    return listed(audio_features=str(folder / "audio"), visual_features=str(folder / "visual"))


def test_streams_are_paired_by_name_and_padded_under_a_mask(tmp_path):
    found = items(tmp_path, {"a.1": AUDIO[:4], "heard": AUDIO}, {"a.1": VISUAL, "seen": VISUAL})
    both, heard, seen = (read_features(found[name]) for name in ("a.1", "heard", "seen"))
    assert np.array_equal(both.audio, [*AUDIO[:4], [0, 0, 0]]) and np.array_equal(both.visual, VISUAL)
    assert (both.audio_mask.tolist(), both.visual_mask.all()) == ([True] * 4 + [False], True)
    assert (heard.visual, heard.visual_mask.any(), seen.audio, seen.audio_mask.any()) == (
        None,
        False,
        None,
        False,
    )


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (VISUAL[:, 0], VISUAL[:, :1]),
        (VISUAL.reshape(5, 2, 2, 6), VISUAL),
        (VISUAL.reshape(5, 2, 2, 6).transpose(0, 3, 1, 2), VISUAL),
        (np.concatenate([np.ones((5, 1, 6)), VISUAL], axis=1), VISUAL),
    ],
    ids=["pooled", "channels last", "channels first", "class token"],
)
def test_picture_features_become_cells_by_channels(tmp_path, stored, expected):
    assert np.array_equal(read_features(items(tmp_path, {"a": AUDIO}, {"a": stored})["a"]).visual, expected)


@pytest.mark.parametrize(
    ("audio", "reason"),
    [
        (np.array([{"pickled": 1}]), "not a whole .npy array"),
        (AUDIO * np.nan, "finite"),
        (AUDIO[0], r"shape \(3,\)"),
        (np.tile(AUDIO, (2, 1)), "10 rows of sound and 5 of picture"),
    ],
)
def test_a_bad_file_fails_alone(tmp_path, audio, reason):
    with pytest.raises(MediaError, match=reason):
        read_features(items(tmp_path, {"a": audio}, {"a": VISUAL})["a"])


@pytest.mark.parametrize(
    ("visual", "message"), [({"b": VISUAL}, "share no file name"), ({}, "no .npy files")]
)
def test_folders_that_do_not_belong_together_are_refused(tmp_path, visual, message):
    with pytest.raises(UserError, match=message):
        items(tmp_path, {"a": AUDIO}, visual)
