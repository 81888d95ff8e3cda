"""One rank's share of its machine. Launchers do not agree on how to tell it, so the ranks work it out."""

import os
import shutil
import socket
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

SHARED_MEMORY = Path("/dev/shm")


@dataclass(frozen=True)
class Share:
    cores: int
    memory: int
    """Bytes of /dev/shm."""


@dataclass(frozen=True)
class View:
    """What one rank may use, if no other did."""

    host: str
    cores: frozenset[int]
    granted: int
    """Slurm grants a number of cores even where it does not confine a task to them."""
    memory: int

    @classmethod
    def own(cls) -> "View":
        cores = frozenset(os.sched_getaffinity(0))
        granted = int(os.environ.get("SLURM_CPUS_PER_TASK", len(cores)))
        memory = shutil.disk_usage(SHARED_MEMORY).free if SHARED_MEMORY.is_dir() else 0
        return cls(socket.gethostname(), cores, granted, memory)

    def share_among(self, views: Sequence["View"]) -> Share:
        """`views` are those of all ranks, this one's included. Half of /dev/shm is left to NCCL and others."""
        neighbours = [view for view in views if view.host == self.host]
        users = Counter(core for view in neighbours for core in view.cores)
        cores = int(sum(Fraction(1, users[core]) for core in self.cores))
        return Share(max(1, min(cores, self.granted)), self.memory // (2 * len(neighbours)))


def alone() -> Share:
    view = View.own()
    return view.share_among([view])
