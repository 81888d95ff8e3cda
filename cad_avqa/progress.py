"""Progress with time left: a bar in a terminal, a plain line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

LINE_EVERY_SECONDS = 15

Report = Callable[[int, str], None]
"""Takes the count done so far and a short note."""


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would end the process, and with it hours of work."""
        self.quiet = True


console = _Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def say(message: str) -> None:
    """Tell the user something. Standard output is kept for results."""
    with suppress(OSError):  # the terminal has hung up, or the log's disk is full
        console.print(message)


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Report]:
    if not console.is_terminal:
        yield _lines(title, total, done)
        return
    note = TextColumn("left  {task.fields[note]}", markup=False)
    columns = TextColumn(title, markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), note
    bar = Progress(*columns, console=console, refresh_per_second=2, redirect_stdout=False)
    task = bar.add_task(title, total=total, completed=done, note="")
    bar.start()
    try:
        yield lambda done, note: bar.update(task, completed=done, note=note)
    finally:
        with suppress(OSError):
            bar.stop()


def _lines(title: str, total: int, first: int) -> Report:
    started = shown = time.monotonic()

    def report(done: int, note: str) -> None:
        nonlocal shown
        now = time.monotonic()
        if done > first and (done == total or now - shown >= LINE_EVERY_SECONDS):
            shown = now
            left = timedelta(seconds=round((now - started) * (total - done) / (done - first)))
            say(f"{title} {done}/{total}  {left} left  {note}".rstrip())

    return report
