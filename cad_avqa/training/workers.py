"""Loader workers: how many a rank can afford, and how they start and end."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from multiprocessing import resource_tracker
from multiprocessing.process import BaseProcess
from typing import Any

from torch.utils.data import DataLoader, Dataset

from cad_avqa.training import stopping
from cad_avqa.training.ranks import Ranks

MOST_WORKERS = 8
BATCHES_HELD = 4
"""By each worker, in /dev/shm: two ahead for training, and as many again during an evaluation."""


def affordable(ranks: Ranks, batch_bytes: int) -> int:
    """On a GPU, as many as this rank's share of the cores and of /dev/shm allows. A CPU has none to spare."""
    if ranks.device.type != "cuda":
        return 0
    fitting = ranks.share.memory // max(1, BATCHES_HELD * batch_bytes)
    return min(MOST_WORKERS, ranks.share.cores - 1, fitting)


def iterate(dataset: Dataset[Any], items: Any, workers: int, pin: bool) -> Iterator[Any]:
    """`dataset[item]` for each item, in order."""
    if not workers:
        return iter(DataLoader(dataset, None, sampler=items, pin_memory=pin))
    # Not fork: S3 clients and CUDA do not survive it. The fork server imports torch once for all workers.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([type(dataset).__module__])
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
    if rank := multiprocessing.parent_process():
        for watch in _leave_when_dead, _leave_when_told:
            threading.Thread(target=watch, args=(rank,), daemon=True).start()


def _leave_when_dead(rank: BaseProcess) -> None:
    """torch's own watchdog looks at the fork server, which outlives a killed rank."""
    rank.join()
    os._exit(1)


def _leave_when_told(rank: BaseProcess) -> None:
    """A rank that fails sends its workers SIGTERM as it exits, and then waits for them without limit."""
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != rank.pid:
        pass
    os._exit(0)
