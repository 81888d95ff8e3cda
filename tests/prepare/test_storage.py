import pytest

from cad_avqa.claim import claiming
from cad_avqa.errors import UserError
from cad_avqa.storage import Place


def test_a_folder_has_one_writer_and_an_unused_one_vanishes(tmp_path):
    folder = Place.of(tmp_path / "new" / "out")
    with claiming(folder) as first:
        with pytest.raises(UserError, match="another job"), claiming(folder):
            pass
        first.confirm()
    with claiming(folder), pytest.raises(UserError, match="taken it over"):
        first.confirm()
    assert not list(tmp_path.iterdir())
