"""Timing our code beside a baseline: in turns, on the same inputs, with their outputs compared."""

import importlib
import os
import statistics
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Side = Callable[[], Any]


@dataclass(frozen=True)
class Timing:
    label: str
    median: float
    """Seconds."""
    lowest: float
    highest: float
    peak_bytes: int
    """Of this process and all below it; 0 where it was not measured."""

    @classmethod
    def of(cls, label: str, seconds: Sequence[float], peak_bytes: int) -> "Timing":
        return cls(label, statistics.median(seconds), min(seconds), max(seconds), peak_bytes)


@dataclass(frozen=True)
class Result:
    name: str
    ratio: float
    """Higher is better."""
    target: float
    """The least that will do; 0 for a figure that is only reported."""
    timings: tuple[Timing, ...] = ()
    note: str = ""


def run_case(name: str) -> list[Result]:
    """In a process of its own, whose standard output is given up so that libraries cannot print into results."""
    os.dup2(2, 1)
    with tempfile.TemporaryDirectory(prefix="cad-bench-") as scratch:
        return list(importlib.import_module(f"benchmarks.cases.{name}").results(Path(scratch)))


def contest(
    name: str,
    target: float,
    ours: Side,
    baselines: Mapping[str, Side],
    agree: Callable[[Any, Any], object],
    rounds: int = 5,
    note: str = "",
) -> Result:
    """Our speed over the fastest baseline's. `agree` raises unless two outputs show the same work."""
    timings, outputs = take_turns({"ours": ours, **baselines}, rounds)
    for output in outputs[1:]:
        agree(outputs[0], output)
    return Result(name, min(one.median for one in timings[1:]) / timings[0].median, target, timings, note)


def take_turns(
    sides: Mapping[str, Side], rounds: int, warm_up: bool = True
) -> tuple[tuple[Timing, ...], list[Any]]:
    """The first round gives each side's output and peak memory. As a warm-up it is not timed."""
    outputs, peaks, seconds = [], [], []
    for side in sides.values():
        started = time.perf_counter()
        output, peak = with_peak_memory(side, every=0.05 if warm_up else 2)
        seconds.append([] if warm_up else [time.perf_counter() - started])
        outputs.append(output)
        peaks.append(peak)
    for _ in range(rounds if warm_up else rounds - 1):
        for times, side in zip(seconds, sides.values(), strict=True):
            times.append(seconds_for(side))
    return tuple(map(Timing.of, sides, seconds, peaks)), outputs


def seconds_for(side: Side) -> float:
    started = time.perf_counter()
    side()
    return time.perf_counter() - started


def with_peak_memory(side: Side, every: float) -> tuple[Any, int]:
    done, samples = threading.Event(), [_memory("self")]

    def watch() -> None:
        while not done.wait(every):
            samples.append(_memory("self"))

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        return side(), max(samples)
    finally:
        done.set()
        watcher.join()


def _memory(pid: str) -> int:
    """Proportional set size, which counts a shared library once. From /proc, so that torch alone is needed."""
    with suppress(OSError, IndexError):  # it has just ended
        own = int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("\nPss:")[1].split()[0]) * 1024
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        return own + sum(_memory(child) for file in lists for child in file.read_text().split())
    return 0
