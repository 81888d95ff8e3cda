"""The actor through which the ranks and the job's driver talk. It lives on the driver's node."""

import time
from dataclasses import dataclass
from pathlib import Path

from cad_avqa.progress import console
from cad_avqa.storage import Place
from cad_avqa.training.stopping import MISTAKE
from cluster.retries import may_retry

SILENCE_SECONDS = 10


@dataclass(frozen=True)
class News:
    output: bytes
    """What the ranks have printed since the last news."""
    running: bool
    mistaken: bool


class Referee:
    """Ray's own relay of workers' output drops their last lines, where the error is. This one drops none."""

    def __init__(self, out: Place, tally: Path, retries: int) -> None:
        self.out, self.tally, self.retries = out, tally, retries
        self.output = b""
        self.starts, self.heard_at = 0, float("-inf")
        self.stopping = self.mistaken = False

    def may_start(self) -> bool:
        """Asked once each time that Ray Train has placed the ranks."""
        self.starts += 1
        if self.stopping or self.mistaken:
            return False
        with console.capture() as verdict:
            allowed = self.starts == 1 or may_retry(self.out, self.tally, self.retries)
        self.output += verdict.get().encode()
        return allowed

    def hear(self, output: bytes, exit_code: int | None) -> bool:
        """From a rank. Returns whether it should stop."""
        self.output += output
        self.heard_at = time.monotonic()
        self.mistaken |= exit_code == MISTAKE
        return self.stopping

    def tell(self, stopping: bool) -> News:
        """To the driver, which says whether the job is to stop."""
        news = News(self.output, time.monotonic() - self.heard_at < SILENCE_SECONDS, self.mistaken)
        self.stopping, self.output = stopping, b""
        return news
