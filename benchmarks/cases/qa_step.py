"""A QA training step on folded attention, against the same network on `nn.MultiheadAttention`."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.contest import Result
from benchmarks.steps import against_plain_attention, qa_work


def results(scratch: Path) -> Iterator[Result]:
    for cells, target in {16: 3, 196: 8}.items():
        yield against_plain_attention(f"QA step, 60 × {cells} tokens", target, qa_work(cells))
