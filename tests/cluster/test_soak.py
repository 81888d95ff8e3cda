import pytest

from tests.cluster.soak import soak


@pytest.mark.cluster
def test_a_run_outlives_kills_and_a_full_disk(tmp_path):
    """The short form. `soak` itself compares the weights and the log with an unbroken run's."""
    assert soak(tmp_path, kills=3)["moments"] == {"creation": 1, "save": 1, "step": 1}
