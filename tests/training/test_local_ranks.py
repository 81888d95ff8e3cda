"""Real processes, really killed."""

import ipaddress
import os
import signal

import pytest

from cad_avqa.training.run import Run, saved_steps
from tests.support.runs import SMALL, alive, cad, started, wait_until
from tests.support.shards import make_clips, write_shards


def command(shards, out, *flags):
    return ["pretrain", "--shards", shards, "--out", out, *SMALL, "--ranks", 2, *flags]


def reach(run, step):
    wait_until(lambda: run.metrics.exists() and run.metrics.read_bytes().count(b"\n") >= step)


def test_a_run_killed_and_interrupted_ends_with_the_bytes_of_an_unbroken_one(shards, tmp_path):
    flags = ["--steps", 150, "--checkpoint-every", 7]
    assert cad(*command(shards, tmp_path / "unbroken", *flags)).returncode == 0
    run = Run(tmp_path / "run")

    with started(*command(shards, run.path, *flags, "--workers", 1)) as launcher:
        reach(run, 10)
        family = launcher.children(recursive=True)
        sockets = [one for process in family for one in process.net_connections("inet")]
        launcher.kill()
        wait_until(lambda: not alive(family))
    addresses = [end.ip for one in sockets for end in (one.laddr, one.raddr) if end]
    assert addresses and all(ipaddress.ip_address(address).is_loopback for address in addresses)

    with started("resume", run.path) as launcher:
        reach(run, 40)
        family = launcher.children(recursive=True)
        os.killpg(launcher.pid, signal.SIGINT)
        said = launcher.communicate()[1]
    assert launcher.returncode == 75 and "cad resume" in said and "Traceback" not in said
    assert saved_steps(run.checkpoints)[-1] == run.summary()["step"]
    wait_until(lambda: not alive(family))

    with started("resume", run.path, "--workers", 0) as launcher:
        reach(run, run.summary()["step"] + 10)
        ranks = {int(child.environ()["RANK"]): child for child in launcher.children()}
        ranks[1].kill()
        said = launcher.communicate()[1]
    assert launcher.returncode == 137 and "rank 1 failed first, killed by SIGKILL" in said
    assert "Traceback" not in said and not alive(ranks.values())

    assert cad("resume", run.path).returncode == 0
    assert run.weights.read_bytes() == (tmp_path / "unbroken/model.safetensors").read_bytes()
    assert [line["step"] for line in run.history()] == list(range(1, 151))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR2])
def test_a_signal_to_one_rank_makes_all_save_and_leave(shards, tmp_path, number):
    run = Run(tmp_path / "run")
    with started(*command(shards, run.path, "--steps", 10**6)) as launcher:
        reach(run, 3)
        launcher.children()[-1].send_signal(number)
        assert launcher.wait() == 75
    assert saved_steps(run.checkpoints)[-1] == run.summary()["step"] >= 3


def test_a_damaged_sample_met_by_a_loader_worker_is_one_line_that_names_its_shard(tmp_path):
    shards = write_shards(tmp_path / "shards", make_clips(40), per_shard=40)
    run = Run(tmp_path / "run")
    with started(*command(shards, run.path, "--steps", 10**6, "--workers", 1)) as launcher:
        reach(run, 1)
        with (shards / "shard-000000.tar").open("r+b") as shard:
            shard.write(bytes(20_000))
        said = launcher.communicate()[1]
    assert (
        launcher.returncode == 2
        and "shard-000000.tar has a damaged sample" in said
        and "Traceback" not in said
    )
