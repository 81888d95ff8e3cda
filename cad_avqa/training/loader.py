"""Building batches ahead of the step, in worker processes, and moving them to the device."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import Dataset

from cad_avqa.errors import UserError
from cad_avqa.models.settings import MAX_CUES
from cad_avqa.training import workers
from cad_avqa.training.ranks import Ranks
from cad_avqa.training.task import Task


class Pass(NamedTuple):
    """One forward pass's samples."""

    batch: Any
    counts: bool
    """False for padding: a rank that is short of samples must still join the others' collectives."""


@dataclass(frozen=True)
class Passes(Dataset[list[Pass]]):
    """For each step, this rank's share of the global batch."""

    task: Task
    rank: int
    ranks: int

    def __getitem__(self, step: int) -> list[Pass]:
        mine = np.array_split(np.arange(self.task.batch_size(step)), self.ranks)[self.rank]
        parts = np.array_split(mine, self.task.settings.accumulate)
        padding = np.zeros(1, np.int64)
        return [Pass(self.task.batch(step, part if len(part) else padding), len(part) > 0) for part in parts]


def training_batches(task: Task, ranks: Ranks, first_step: int) -> Iterator[list[Pass]]:
    passes = Passes(task, ranks.rank, ranks.size)
    count = worker_count(task, ranks, -(-task.settings.batch_size // ranks.size))
    return load(passes.__getitem__, range(first_step, task.steps), count, ranks.device)


def held_out_batches(task: Task, ranks: Ranks) -> Iterator[Any]:
    size = -(-task.settings.batch_size // (ranks.size * task.settings.accumulate))
    parts = in_batches(task.held_out_size, size)[ranks.rank :: ranks.size]
    count = worker_count(task, ranks, size * task.settings.accumulate)
    return load(task.held_out_batch, parts, count, ranks.device)


def worker_count(task: Task, ranks: Ranks, samples: int) -> int:
    """For batches of `samples` on this rank."""
    if task.settings.workers is not None:
        return task.settings.workers
    cue_bytes = 0
    if layout := task.data.layout:
        values = layout.audio_channels + layout.cells * layout.visual_channels
        cue_bytes = values * np.dtype(layout.dtype).itemsize
    return workers.affordable(ranks, samples * MAX_CUES * cue_bytes)


def in_batches(count: int, size: int) -> list[np.ndarray]:
    return [np.arange(first, min(first + size, count)) for first in range(0, count, size)]


def load(build: Callable[[Any], Any], items: Any, count: int, device: torch.device) -> Iterator[Any]:
    """`build(item)` for each item, in order, on the device. Up to `count` workers build ahead."""
    cuda = device.type == "cuda"
    copies = torch.cuda.Stream(device) if cuda else None
    for built in workers.iterate(_Built(build), items, min(count, len(items)), pin=cuda):
        if isinstance(built, UserError):
            raise built
        yield _upload(built, copies) if copies else built


def _upload(batch: Any, copies: torch.cuda.Stream) -> Any:
    """Copy on a stream of its own, so that the copy overlaps the step before."""
    compute = torch.cuda.current_stream()

    def upload(tensor: Tensor) -> Tensor:
        tensor = tensor.to(copies.device, non_blocking=True)
        tensor.record_stream(compute)
        return tensor

    with torch.cuda.stream(copies):
        batch = tree_map_only(Tensor, upload, batch)
    compute.wait_stream(copies)
    return batch


@dataclass(frozen=True)
class _Built(Dataset[Any]):
    build: Callable[[Any], Any]

    def __getitem__(self, item: Any) -> Any:
        try:
            return self.build(item)
        except UserError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback
