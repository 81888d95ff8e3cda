import json

import pytest

from dataprep.compose.job import compose
from dataprep.compose.settings import ComposeSettings


@pytest.fixture(scope="session")
def concerts(tmp_path_factory):
    out = tmp_path_factory.mktemp("composed") / "concerts"
    compose(ComposeSettings(out=out, train=120, val=4, test=4, unlabelled=3))
    return out


@pytest.fixture(scope="session")
def plans_in():
    def read(folder):
        return {
            plan["id"]: plan for plan in map(json.loads, (folder / "plans.jsonl").read_text().splitlines())
        }

    return read
