import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real videos, recordings and annotations, which the repository may not hold."""
    if not os.environ.get("CAD_TEST_DATA"):
        pytest.skip("CAD_TEST_DATA does not name a folder of real data")
    return Path(os.environ["CAD_TEST_DATA"]).resolve()
