"""A pretraining step, against plain attention whose keys are projected once for a video's 16 pairs."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.contest import Result
from benchmarks.steps import against_plain_attention, pretraining_work


def results(scratch: Path) -> Iterator[Result]:
    for cells, target in {16: 2, 196: 4}.items():
        yield against_plain_attention(f"pretraining step, {cells} cells", target, pretraining_work(cells))
