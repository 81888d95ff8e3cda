"""The videos that the decoding and preparation cases read."""

import os
from pathlib import Path

from dataprep.compose.job import compose
from dataprep.compose.settings import UNLABELLED, ComposeSettings


def sample_videos(scratch: Path) -> tuple[list[Path], str]:
    """The mp4 files in $CAD_TEST_DATA/videos, or else composed ones; and a note that says which."""
    if real := os.environ.get("CAD_TEST_DATA"):
        videos = sorted(Path(real, "videos").absolute().glob("*.mp4"))
        return videos, f"{len(videos)} real clips"
    compose(ComposeSettings(out=scratch / "composed", train=0, val=0, test=0, unlabelled=16))
    return sorted(
        (scratch / "composed" / UNLABELLED).iterdir()
    ), "composed clips, as CAD_TEST_DATA is not set"
