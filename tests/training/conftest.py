import pytest

from tests.support.runs import pretrain
from tests.support.shards import make_clips, write_shards


@pytest.fixture(scope="session")
def shards(tmp_path_factory):
    return write_shards(tmp_path_factory.mktemp("data") / "shards", make_clips(80))


@pytest.fixture(scope="session")
def unbroken(shards, tmp_path_factory):
    """30 steps on one rank, with a checkpoint every 5."""
    return pretrain(
        shards, tmp_path_factory.mktemp("runs") / "unbroken", steps=30, checkpoint_every=5, keep=9
    )
