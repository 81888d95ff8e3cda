"""What is left to do: the input, less what the folder already holds."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from cad_avqa.errors import UserError
from cad_avqa.progress import say
from cad_avqa.storage import Place
from dataprep.output import Output
from dataprep.receipts import file_of, file_size, is_failure
from dataprep.schedule import Lineup, Task
from dataprep.sources.items import Item, items_of

FILES_COMPARED = 1000
"""How many of the input's files with a known id are looked at. Millions would take hours on network storage."""
EXCERPT_BYTES = 2**18


@dataclass(frozen=True)
class Remaining:
    places: np.ndarray
    """In the lineup, of the clips that were never tried or are to be tried again."""
    retried: int
    """How many of those have failed before."""
    repairs: list[Task]
    """The tasks of published shards that have gone missing."""


def remaining(lineup: Lineup, output: Output, retry: bool) -> Remaining:
    settled = np.zeros(len(lineup), bool)
    retried = 0
    to_compare: list[dict[str, Any]] = []
    lost, behind_lost = output.lost(), defaultdict(list)
    for rows in output.outcomes():
        places, failed = lineup.places(rows["id"]), is_failure(rows).to_numpy()
        listed = places >= 0
        settled[places[listed & ~(failed & retry)]] = True
        retried += int((listed & failed & retry).sum())
        to_compare += rows.filter(listed & ~failed).slice(0, FILES_COMPARED - len(to_compare)).to_pylist()
        tasks = rows["task"].to_numpy()
        for row in np.flatnonzero(np.isin(tasks, list(lost)) & (listed | ~failed)):
            behind_lost[tasks[row]].append(places[row])
    _check_same_files(lineup, to_compare)
    repairs = []
    for number, shard in lost.items():
        if min(behind_lost[number], default=-1) < 0:
            raise UserError(
                f"{output.folder / shard.name} is missing or cut, and its clips are not in this input; "
                "restore it, or first repeat the command that made it."
            )
        repairs.append(Task(number, lineup.take(np.sort(behind_lost[number])), shard.clips))
    return Remaining(np.flatnonzero(~settled), retried, repairs)


def _check_same_files(lineup: Lineup, earlier: list[dict[str, Any]]) -> None:
    """A new file must not pass for a stored one, though the input may have moved."""
    items = items_of(lineup.take(lineup.places(pa.array([row["id"] for row in earlier], pa.string()))))
    with ThreadPoolExecutor(16) as threads:
        differing = list(threads.map(_differs, items, earlier))
    changed = []
    for item, row in compress(zip(items, earlier, strict=True), differing):
        if file_of(item) != row["path"]:
            raise UserError(
                f"{file_of(item)} and {row['path']}, which is prepared already, both have the id {item.id}; "
                "rename the new file, or give another --out."
            )
        changed.append(file_of(item))
    if changed:
        say(f"Files that changed after they were prepared are not read again (first: {changed[0]}).")


def _differs(item: Item, row: dict[str, Any]) -> bool:
    """By size; and by content while the earlier file is there, as WAV files and features share their sizes."""
    if (size := file_size(item)) is None:
        return False
    if size != row["bytes"]:
        return True
    if file_of(item) != row["path"]:
        with suppress(OSError):  # the earlier one has moved, or is out of this machine's reach
            return _excerpt(file_of(item)) != _excerpt(row["path"])
    return False


def _excerpt(path: str) -> bytes:
    with Place(path).open() as file:
        return file.read_at(EXCERPT_BYTES, max(file.size() - EXCERPT_BYTES, 0) // 2)
