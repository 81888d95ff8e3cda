"""Building batches ahead of the step, in worker processes, and moving them to the device."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing import resource_tracker
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from torch.utils.data import DataLoader, Dataset

from cad_avqa.errors import UserError
from cad_avqa.training import stopping
from cad_avqa.training.ranks import Ranks
from cad_avqa.training.task import Task

MOST_WORKERS = 8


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
    return load(passes.__getitem__, range(first_step, task.steps), task.settings.workers, ranks.device)


def held_out_batches(task: Task, ranks: Ranks) -> Iterator[Any]:
    size = -(-task.settings.batch_size // (ranks.size * task.settings.accumulate))
    parts = in_batches(task.held_out_size, size)[ranks.rank :: ranks.size]
    return load(task.held_out_batch, parts, task.settings.workers, ranks.device)


def in_batches(count: int, size: int) -> list[np.ndarray]:
    return [np.arange(first, min(first + size, count)) for first in range(0, count, size)]


def load(build: Callable[[Any], Any], items: Any, workers: int | None, device: torch.device) -> Iterator[Any]:
    """`build(item)` for each item, in order, on the device."""
    cuda = device.type == "cuda"
    if workers is None:
        workers = min(MOST_WORKERS, len(os.sched_getaffinity(0)) - 1) if cuda else 0
    copies = torch.cuda.Stream(device) if cuda else None
    for built in _start(_Built(build), items, workers, pin=cuda):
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


def _start(dataset: _Built, items: Any, workers: int, pin: bool) -> Iterator[Any]:
    if not workers:
        return iter(DataLoader(dataset, None, sampler=items, pin_memory=pin))
    # Not fork: S3 clients and CUDA do not survive it. The fork server imports torch once for all workers.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    loader = DataLoader(
        dataset,
        None,
        sampler=items,
        num_workers=workers,
        pin_memory=pin,
        multiprocessing_context=context,
        worker_init_fn=_end_with_rank,
    )
    # Slurm and terminals signal every process, and workers must live until the rank has saved. They inherit
    # this mask. The resource tracker lifts it when it starts, so it goes first.
    resource_tracker.ensure_running()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, stopping.SIGNALS)
    try:
        return iter(loader)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _end_with_rank(worker: int) -> None:
    """torch's own watchdog looks at the fork server, which outlives a killed rank."""

    def watch() -> None:
        if rank := multiprocessing.parent_process():
            rank.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
