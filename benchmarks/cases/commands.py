"""Every command as users type it, once on a small input and once on ten times as much.

The ratio is ten over the growth in time, so 1 or more means that time grows no faster than the input.
"""

import shutil
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.contest import Result, Timing, with_peak_memory
from cluster.local import cad_command

QA = "--dataset music-avqa --annotations data/annotations"
TRAIN = "--shards shards --network.width 128"
LINES = {
    "compose": "compose --out data --train {clips} --val {few} --test {few} --unlabelled 0",
    "plan": "plan --preset small --input data/videos --trial 8",
    "prepare": "prepare --preset small --input data/videos --out shards",
    "inspect": "inspect shards",
    "inspect --verify": "inspect shards --verify",
    "pretrain, to its first step": "pretrain --out first --steps 1 --held-out-share 0 --shards shards",
    "pretrain": f"pretrain --out pretrained {TRAIN} --batch-size 8 --epochs 10",
    "resume": "resume pretrained",
    "finetune": f"finetune --out run {QA} {TRAIN} --epochs 3",
    "evaluate": "evaluate run",
    "score": f"score {QA} --predictions run/predictions-test.jsonl",
    "compare": "compare run",
}
AT_ONCE, MOST_SECONDS = ("inspect", "score", "compare"), 2


def results(scratch: Path) -> Iterator[Result]:
    for name, line in LINES.items():
        small, large = (_time(line, scratch, clips) for clips in (20, 200))
        yield Result(
            f"cad {name}, on ten times the input", 10 * small.median / large.median, 1, (small, large)
        )
        if name in AT_ONCE:
            yield Result(f"cad {name}, against {MOST_SECONDS} s", MOST_SECONDS / large.median, 1)


def _time(line: str, scratch: Path, clips: int) -> Timing:
    folder, words = scratch / str(clips), line.format(clips=clips, few=clips // 5).split()
    folder.mkdir(exist_ok=True)
    if words[0] == "resume":
        _rewind(folder / words[1])
    started = time.perf_counter()
    done, peak = with_peak_memory(
        lambda: subprocess.run(cad_command(words), cwd=folder, capture_output=True), 0.25
    )
    assert done.returncode == 0, done.stderr.decode()
    return Timing.of(f"{clips * 7 // 5} clips", [time.perf_counter() - started], peak)


def _rewind(run: Path) -> None:
    """As if it had been killed before its second checkpoint."""
    (run / "model.safetensors").unlink()
    for checkpoint in (run / "checkpoints").glob("step-[1-9]*"):
        shutil.rmtree(checkpoint)
