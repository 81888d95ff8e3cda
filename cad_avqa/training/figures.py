"""Pooling each rank's sums into the figures of the global batch."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from cad_avqa.training import stopping
from cad_avqa.training.ranks import Ranks

Figures = dict[str, float]
Item = TypeVar("Item")


@dataclass(frozen=True)
class Meeting:
    """What all ranks know alike after they have pooled some steps."""

    steps: list[tuple[Figures, bool]]
    """Each step's means, and whether it was skipped."""
    step_seconds: float
    data_wait_seconds: float
    stop: bool
    """Some rank was asked to stop."""
    overdue: bool
    """By some rank's clock it is time to save."""


class Tally:
    """One rank's steps since the last meeting. Their sums stay on the device until the next."""

    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self.restart()

    def restart(self) -> None:
        self.steps: list[dict[str, Tensor]] = []
        self.began, self.waited = time.monotonic(), 0.0

    def add(self, sums: dict[str, Tensor]) -> None:
        self.steps.append(sums)

    def timed(self, batches: Iterable[Item]) -> Iterator[Item]:
        """Count the time spent waiting for each batch."""
        asked = time.monotonic()
        for batch in batches:
            self.waited += time.monotonic() - asked
            yield batch
            asked = time.monotonic()

    def meet(self, overdue: bool) -> Meeting:
        """One collective for everything. Every rank must call it."""
        count, names = len(self.steps), list(self.steps[0])
        sums = torch.stack([step[name] for step in self.steps for name in names])
        own = sums.new_tensor([stopping.requested.is_set(), overdue, self.waited])
        pooled = self.ranks.total(torch.cat([own, sums])).cpu()
        stops, overdues, waited = pooled[: len(own)].tolist()
        steps = []
        for row in pooled[len(own) :].view(count, -1).tolist():
            totals = dict(zip(names, row, strict=True))
            skipped = totals.pop("skipped") > 0
            steps.append((_means(totals), skipped))
        seconds = time.monotonic() - self.began
        return Meeting(steps, seconds / count, waited / self.ranks.size / count, stops > 0, overdues > 0)


def held_out_figures(batch_sums: Iterable[dict[str, Tensor]], ranks: Ranks) -> Figures:
    """The means over all ranks' batches. A rank may have none."""
    own: Counter[str] = Counter()
    for sums in batch_sums:
        own.update({name: value.item() for name, value in sums.items()})
    total: Counter[str] = Counter()
    for part in ranks.gather(own):
        total.update(part)
    return _means(total)


def _means(sums: Mapping[str, float]) -> Figures:
    weight = sums["weight"] or 1
    return {name: value / weight for name, value in sums.items() if name != "weight"}
