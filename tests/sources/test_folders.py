import os

import numpy as np
import pyarrow as pa
import pytest

from cad_avqa.errors import UserError
from cad_avqa.media import MediaError
from dataprep.sources.items import open_item, ranks
from dataprep.sources.listing import list_items
from dataprep.sources.settings import InputSettings
from tests.support.inputs import listed, touch, write_download
from tests.support.media import heard, read_clip, seen, write_media


def test_an_id_is_the_path_less_its_extension_and_strays_are_passed_over(tmp_path, capsys):
    touch(tmp_path, "a.b.mp4", "two words.MKV", "-dash.wav", "ü/日本.webm", "ü/a.b.mp4", "[x].mp4")
    touch(tmp_path, "._a.b.mp4", "notes.txt", ".cache/c.mp4", "__MACOSX/d.mp4", "e.mp4.part", "README")
    touch(tmp_path, "lost+found/f.mp4", "$RECYCLE.BIN/g.mp4", "@eaDir/a.b.mp4/preview.mp4")
    (tmp_path / "a.b.mp4").write_bytes(b"123")
    items = listed(tmp_path)
    assert set(items) == {"a.b", "two words", "-dash", "ü/日本", "ü/a.b", "[x]"}
    assert (items["a.b"].path, items["a.b"].source, items["a.b"].bytes) == (f"{tmp_path}/a.b.mp4", "a.b", 3)
    assert "1 .part" in capsys.readouterr().err
    assert set(listed(tmp_path / "[x].mp4")) == {"[x]"}


@pytest.mark.parametrize(
    ("pattern", "ids"),
    [
        ("*.mp4", {"a"}),
        ("x/*", {"c", "deep/d"}),
        ("**/*.mp4", {"a", "x/c", "x/deep/d"}),
        ("?/[ce].*", {"x/c", "y/e"}),
    ],
)
def test_a_glob_names_ids_from_its_last_plain_folder(tmp_path, pattern, ids):
    touch(tmp_path, "a.mp4", "b.wav", "x/c.mp4", "x/deep/d.mp4", "y/e.wav")
    assert set(listed(tmp_path / pattern)) == ids


def test_shards_inside_the_input_are_passed_over(tmp_path):
    touch(tmp_path, "a.mp4", "shards/shard-000000.tar")
    assert len(listed(tmp_path)) == 2
    (tmp_path / "shards" / "manifest.json").write_text('{"format_version": 1}')
    assert set(listed(tmp_path)) == {"a"}


def test_links_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, "elsewhere/a.mp4", "input/b.mp4")
    for name, target in {"link": "elsewhere", "loop": "input", "broken.mp4": "gone"}.items():
        (tmp_path / "input" / name).symlink_to(tmp_path / target)
    items = listed(tmp_path / "input")
    assert set(items) == {"b", "link/a", "broken"}
    with pytest.raises(MediaError, match="does not exist"), open_item(items["broken"]):
        pass


@pytest.mark.parametrize(
    ("names", "where", "settings", "message"),
    [
        (["x/a.mp4", "x/a.MKV"], "", {}, r"x/a\.MKV and .*x/a\.mp4 both have the id x/a"),
        (["notes.txt"], "", {}, "holds no videos"),
        (["a.mp4"], "*.avi", {}, "holds no videos"),
        ([], "gone", {}, "does not exist"),
        ([os.fsdecode(b"caf\xe9.mp4")], "", {}, "not UTF-8"),
        (["a.mp4"], "", {"carried": "captions"}, "carries no captions"),
        (["a.mp4"], "", {"videos": "."}, "goes with a clip list"),
        (["a.mp4"], "", {"audio_features": "."}, "either --input"),
    ],
)
def test_a_mistake_is_named(tmp_path, names, where, settings, message):
    touch(tmp_path, *names)
    with pytest.raises(UserError, match=message):
        listed(tmp_path / where, **settings)


def test_words_beside_a_file_are_taken_only_on_request(tmp_path):
    touch(tmp_path, "a.mp4", "b.mp4", "c.mp4")
    (tmp_path / "a.txt").write_text("\ufeffA dog barks\n")
    (tmp_path / "b.json").write_text('{"caption": "Rain", "question": "What falls?"}')
    words = {
        name: (item.caption, item.question) for name, item in listed(tmp_path, carried="questions").items()
    }
    assert words == {"a": ("A dog barks", ""), "b": ("Rain", "What falls?"), "c": ("", "")}
    assert not any(item.caption for item in listed(tmp_path).values())


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    both, mute, sound = (
        write_media(folder / name, picture, sound, seconds=2).read_bytes()
        for name, picture, sound in [
            ("a.mp4", "libx264", "aac"),
            ("b.mp4", "libx264", None),
            ("c.m4a", None, "aac"),
        ]
    )
    return {"001_0": {"mp4": both}, "001_1": {"mp4": mute, "m4a": sound}, "002_0": {"mp4": both}}


def outcomes(path):
    """For each id, the seconds that are heard, or the reason for its failure."""
    found = {}
    for name, item in listed(path).items():
        try:
            with open_item(item) as media:
                clip = read_clip(media)
            assert seen(clip) == pytest.approx([0.48, 1.48], abs=0.019)
            found[name] = heard(clip)
        except MediaError as error:
            found[name] = str(error)
    return found


@pytest.mark.parametrize("log", [True, False], ids=["from its table", "from the tar alone"])
def test_a_download_is_listed_and_read_in_place(tmp_path, clips, log):
    tar = write_download(tmp_path / "00000.tar", clips, failures=2, log=log)
    assert outcomes(tmp_path) == outcomes(tar) == {f"00000.tar/{key}": [0, 1] for key in clips}
    item = listed(tmp_path / "*.tar", carried="captions")["00000.tar/001_1"]
    assert (item.source, item.caption) == ("video of 001_", "caption 001_1")
    dropped = list_items(InputSettings(input=str(tmp_path))).dropped
    assert dropped == ({"video2dataset could not download it": 2} if log else {})


@pytest.mark.parametrize("log", [True, False], ids=["from its table", "from the tar alone"])
@pytest.mark.parametrize("past_header", [0, 2000], ids=["between members", "within a member"])
def test_a_tar_that_is_cut_short_keeps_its_whole_clips_and_reports_the_rest(
    tmp_path, clips, log, past_header
):
    tar = write_download(tmp_path / "00000.tar", clips, log=log)
    os.truncate(tar, tar.read_bytes().index(b"001_1.mp4") + past_header)
    found = outcomes(tmp_path)
    assert found.pop("00000.tar/001_0") == [0, 1]
    assert set(found) == {"00000.tar/001_1", "00000.tar/002_0" if log else "00000.tar"}
    assert all("cut short" in reason for reason in found.values())


def test_the_random_order_depends_on_the_seed_and_keeps_a_tar_together():
    ids = [f"{tar}.tar/{key}" for key in range(50) for tar in range(4)]
    orders = [[ids[row] for row in np.argsort(ranks(pa.array(ids), seed))] for seed in (0, 1)]
    assert orders[0] != orders[1]
    assert all(len({name[0] for name in orders[0][at : at + 50]}) == 1 for at in range(0, 200, 50))
