"""What each worker of Ray Train does: run one rank of `cad` as its child.

Ray calls this in a side thread, where no signal arrives. In a process of its own the rank is the same as
under any other launcher, and finds its checkpoint in the run's folder.
"""

import os
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import ray
import ray.train
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero

from cad_avqa.training.stopping import LOST_CONTACT, MISTAKE
from cluster.local import TETHERED, cad_command
from cluster.ports import free_port

RELAY_SECONDS = 0.5


class _SharedGpus(Backend):
    share_cuda_visible_devices = True  # NCCL needs to see a node's other GPUs to use the links between them


class RanksJoinByThemselves(BackendConfig):
    """Unlike Ray's TorchConfig, it makes no process group in the worker."""

    backend_cls = _SharedGpus


def run_rank(words: Sequence[str], folder: str, referee: Any) -> None:
    """Raises, so that Ray Train starts all ranks again, if this one ends in a way that a restart may cure."""
    rank = ray.train.get_context().get_world_rank()
    meeting = broadcast_from_rank_zero(
        _meeting_point() if rank == 0 and ray.get(referee.may_start.remote()) else {}
    )
    if not meeting:
        return
    with subprocess.Popen(
        cad_command(words),
        cwd=folder,
        env=os.environ | meeting | _placement() | {TETHERED: "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        stopped = _relay(process, referee)
    if process.returncode == LOST_CONTACT:
        time.sleep(4 * RELAY_SECONDS)  # the rank at fault speaks first
    if process.returncode not in (0, MISTAKE) and not stopped:
        raise RuntimeError(f"rank {rank} ended with exit code {process.returncode}")


def _meeting_point() -> dict[str, str]:
    return {"MASTER_ADDR": ray.util.get_node_ip_address(), "MASTER_PORT": str(free_port())}


def _placement() -> dict[str, str]:
    context = ray.train.get_context()
    variables = {"RANK": str(context.get_world_rank()), "WORLD_SIZE": str(context.get_world_size())}
    if gpus := ray.get_runtime_context().get_accelerator_ids().get("GPU"):
        return variables | {"LOCAL_RANK": str(os.environ["CUDA_VISIBLE_DEVICES"].split(",").index(gpus[0]))}
    return variables | {"CUDA_VISIBLE_DEVICES": ""}


def _relay(process: subprocess.Popen[bytes], referee: Any) -> bool:
    """Pass on the rank's output until it ends. Returns whether the job is being stopped."""
    assert process.stdout
    os.set_blocking(process.stdout.fileno(), False)
    while True:
        with suppress(subprocess.TimeoutExpired):
            process.wait(RELAY_SECONDS)
        stopping = ray.get(referee.hear.remote(process.stdout.read() or b"", process.returncode))
        if process.returncode is not None:
            return stopping
        if stopping:
            process.terminate()
