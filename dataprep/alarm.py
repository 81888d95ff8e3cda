"""Stopping a job whose clips mostly fail."""

import math
from collections import Counter, deque
from collections.abc import Mapping

import pyarrow as pa

from dataprep.receipts import Receipt, is_failure

FEWEST, MOST = 20, 20_000
"""A verdict rests on a twentieth of the input, within these bounds: one bad tar must not stop a large job."""
SMALL_JOB = 100
"""A job of up to this many clips runs to its end. Stopping it would save little, and cost its good clips."""


class Alarm:
    """Takes tasks in their order. In the order they finish, the ones that fail fast would come first."""

    def __init__(self, share: float, clips: int, first_task: int) -> None:
        self._share = share if clips > SMALL_JOB else 1
        self._window = min(max(clips // 20, FEWEST), MOST)
        self._latest: deque[pa.Table] = deque()
        self._next = first_task

    def rings(self, receipts: Mapping[int, Receipt]) -> bool:
        while self._next in receipts:
            self._latest.append(receipts[self._next].outcomes)
            self._next += 1
            while self._tried() - len(self._latest[0]) >= 2 * self._window:
                self._latest.popleft()
            if self._too_many():
                return True
        return False

    def _too_many(self) -> bool:
        tried = self._tried()
        chance = 3 * math.sqrt(tried * self._share * (1 - self._share))  # three standard deviations
        return tried >= self._window and len(self._failures()) > tried * self._share + chance

    def why(self) -> str:
        failures = self._failures()
        return f"{len(failures):,} of the latest {self._tried():,} clips failed, {mostly(failures)}"

    def _tried(self) -> int:
        return sum(map(len, self._latest))

    def _failures(self) -> pa.Table:
        outcomes = pa.concat_tables(self._latest)
        return outcomes.filter(is_failure(outcomes))


def mostly(failures: pa.Table) -> str:
    """The commonest cause, by an example. What follows a reason's semicolon is its cure, and may name the file."""
    rows = failures.slice(0, MOST).to_pylist()
    causes = [row["reason"].partition(";")[0] for row in rows]
    example = rows[causes.index(Counter(causes).most_common(1)[0][0])]
    return f"most like {example['id']} ({example['reason']})"
