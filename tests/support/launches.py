"""Starting a tiny pretraining run in other processes, and watching it from outside."""

from cad_avqa.training.run import Run
from tests.support.runs import SMALL, wait_until


def pretrain_words(shards, out, steps, *more):
    words = [
        "pretrain",
        "--shards",
        shards,
        "--out",
        out,
        "--steps",
        steps,
        "--checkpoint-every",
        5,
        *SMALL,
        *more,
    ]
    return list(map(str, words))


def line_count(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def wait_for_training(out, launch, steps=8):
    """Until the run's `launch`-th launch, counted from 1, has logged some steps of its own."""
    run = Run(out)
    wait_until(lambda: line_count(run.launches) >= launch)
    enough = line_count(run.metrics) + steps
    wait_until(lambda: line_count(run.metrics) >= enough)


def outcome(out):
    """What no interruption may change: the bytes of the weights, and each step's loss, once and in order."""
    run = Run(out)
    return run.weights.read_bytes(), [(line["step"], line["loss"]) for line in run.history()]
