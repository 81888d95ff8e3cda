import pyarrow as pa
import pytest

from cad_avqa.claim import claiming
from cad_avqa.errors import UserError
from cad_avqa.storage import OutageError, Place, explained, read_exactly


def test_a_short_answer_is_an_outage_and_not_a_short_file():
    assert read_exactly(pa.BufferReader(b"abcd"), 3, 1) == b"bcd"
    with pytest.raises(OutageError, match="only 3 of 4 bytes"), explained("s3://lab/file"):
        read_exactly(pa.BufferReader(b"abcd"), 4, 1)


def test_a_folder_has_one_writer_and_an_unused_one_vanishes(tmp_path):
    folder = Place.of(tmp_path / "new" / "out")
    with claiming(folder) as first:
        with pytest.raises(UserError, match="another job"), claiming(folder):
            pass
        first.confirm()
    with claiming(folder), pytest.raises(UserError, match="taken it over"):
        first.confirm()
    assert not list(tmp_path.iterdir())
