"""Workers that follow the cluster's size, and tasks that outlive them."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from cad_avqa.errors import UserError
from cad_avqa.progress import say
from cad_avqa.storage import OutageError
from dataprep.captions import LABELS
from dataprep.recipe import Recipe
from dataprep.schedule import Listed, Schedule, Task
from dataprep.settings import Resources
from dataprep.worker import Brief, Finished, Started, Worker

PAUSES = (0, 2, 10, 30, 60)
"""Seconds before each further attempt at a task whose worker died or whose storage failed."""
LOOK_SECONDS = 2
"""How often to ask the workers for their progress, and the cluster for its nodes."""
PATIENCE_SECONDS = 60
MOST_DECODERS = 32


@dataclass(frozen=True)
class Staffing:
    workers: int
    decoders: int
    """CPU workers that feed each one; 0 where it decodes for itself."""


def staffing(nodes: list[dict[str, float]], resources: Resources, gpu: bool, memory: int) -> Staffing:
    """`nodes` holds each node's Ray resources, and `memory` is what a worker on a CPU needs."""
    if not gpu:
        fits = (
            min(node.get("CPU", 0) // resources.threads, node.get("memory", 0) // memory or 1)
            for node in nodes
        )
        return Staffing(resources.workers or int(sum(fits)) or 1, 0)
    workers = resources.workers or int(sum(node.get("GPU", 0) for node in nodes)) or 1
    spare = int(sum(node.get("CPU", 0) for node in nodes)) - workers
    return Staffing(workers, min(max(spare // workers, 1), MOST_DECODERS))


def worker_memory(recipe: Recipe) -> int:
    """A rough figure: it only keeps a machine with many cores and little memory from starting too many."""
    return 2**30 * (1 if recipe.captioner in (None, LABELS) else 4)


@dataclass
class _Hand:
    """A worker, and the call that it is busy with."""

    actor: Any
    call: Any
    task: Task | None = None
    asked: Any = None
    done: int = 0


class Pool:
    def __init__(self, brief: Brief, resources: Resources, most: int) -> None:
        """`most` is the number of tasks, beyond which a worker would only idle."""
        self._brief, self._resources, self._most = brief, resources, most
        nodes = _nodes()
        self._gpu = (
            resources.device == "auto" and not brief.recipe.features and any(n.get("GPU") for n in nodes)
        )
        if not self._gpu and 0 < max(node.get("CPU", 0) for node in nodes) < resources.threads:
            raise UserError(f"--threads {resources.threads} is more than any node has cores; give fewer.")
        self._hands: list[_Hand] = []
        self._again: list[tuple[float, Task]] = []
        self._attempts = Counter[int | None]()
        self._looked = self._staffed = time.monotonic()
        self._hire()
        self._started: Started | None = None

    @property
    def size(self) -> int:
        return len(self._hands)

    @property
    def under_way(self) -> int:
        """Clips that the running tasks are done with."""
        return sum(hand.done for hand in self._hands)

    def staffing(self) -> Staffing:
        """What the cluster has room for now."""
        return staffing(_nodes(), self._resources, self._gpu, worker_memory(self._brief.recipe))

    def started(self) -> Started:
        """Wait for the first worker to load its models."""
        while not self._started:
            self._wait()
        if self._gpu and self._started.device != "cuda":
            say("Ray reports GPUs that this build of torch cannot use; the models run on CPUs.")
        return self._started

    def run(self, tasks: Schedule | Listed) -> Iterator[list[Finished]]:
        """Yields what has finished, possibly nothing, every second or so."""
        upcoming = tasks.next()
        while upcoming or self._again or any(hand.task for hand in self._hands):
            for hand in (hand for hand in self._hands if hand.call is None):
                if task := self._due():
                    self._assign(hand, task)
                elif upcoming:
                    self._assign(hand, upcoming)
                    upcoming = tasks.next()
            finished = self._wait()
            for task, result in finished:
                tasks.finished(task, result.receipt.clips)
            upcoming = upcoming or tasks.next()
            yield [result for _, result in finished]

    def _due(self) -> Task | None:
        self._again.sort(key=lambda entry: entry[0])
        return self._again.pop(0)[1] if self._again and self._again[0][0] <= time.monotonic() else None

    def _assign(self, hand: _Hand, task: Task) -> None:
        hand.task, hand.call = task, hand.actor.run.remote(task)

    def _wait(self) -> list[tuple[Task, Finished]]:
        if time.monotonic() - self._looked > LOOK_SECONDS:
            self._look()
        busy = {hand.call: hand for hand in self._hands if hand.call is not None}
        if not busy:
            time.sleep(0.2)
        finished = []
        for call in ray.wait(list(busy), timeout=1)[0] if busy else ():
            hand = busy[call]
            task, hand.task, hand.call, hand.asked, hand.done = hand.task, None, None, None, 0
            try:
                result = ray.get(call)
            except RayError as error:
                self._recover(hand, task, error)
                continue
            if task:
                finished.append((task, result))
            else:
                self._started, self._attempts[None] = result, 0
        return finished

    def _recover(self, hand: _Hand, task: Task | None, error: BaseException) -> None:
        cause = error
        while isinstance(cause, RayTaskError):
            cause = cause.cause
        if not isinstance(cause, RayError | OutageError):
            raise (cause if isinstance(cause, UserError) else error) from None
        work = f"making {task.shard}" if task else "loading the models"
        attempt = self._attempts[number := task.number if task else None]
        self._attempts[number] += 1
        if attempt >= len(PAUSES) + (0 if task else self.size):
            raise (
                cause
                if isinstance(cause, UserError)
                else UserError(
                    f"Workers keep dying while {work} ({type(cause).__name__}), most often for lack of memory; "
                    "lower --workers or give the nodes more, and run the command again."
                )
            )
        say(
            f"Trying again: {cause}"
            if isinstance(cause, UserError)
            else f"A worker died while {work}; replacing it."
        )
        if task:
            self._again.append((time.monotonic() + PAUSES[attempt], task))
        if isinstance(cause, RayError) or not task:
            ray.kill(hand.actor)
            self._hands.remove(hand)

    def _look(self) -> None:
        self._looked = time.monotonic()
        self._hire()
        for hand in (hand for hand in self._hands if hand.task):
            try:
                hand.done = ray.get(hand.asked, timeout=0) if hand.asked else 0
            except RayError:  # no answer yet, or a death that `_wait` will see
                continue
            hand.asked = hand.actor.progress.remote()
        if any(hand.task or hand.call is None for hand in self._hands):
            self._staffed = self._looked
        elif self._looked - self._staffed > PATIENCE_SECONDS:
            self._staffed = self._looked
            say(
                f"No worker is ready: they are loading models, or waiting for free {'GPUs' if self._gpu else 'CPUs'}."
            )

    def _hire(self) -> None:
        """A worker that finds no room waits for it, and no task waits for that worker."""
        wanted = self.staffing()
        # A GPU worker claims no CPU, or another's decoders could crowd it off its own node.
        needs = {"num_gpus": 1, "num_cpus": 0} if self._gpu else {"num_cpus": self._resources.threads}
        kind = ray.remote(max_concurrency=2, scheduling_strategy="SPREAD", **needs)(Worker)
        while self.size < min(wanted.workers, self._most):
            actor = kind.remote()
            start = actor.start.remote(self._brief, self._resources.threads, self._gpu, wanted.decoders)
            self._hands.append(_Hand(actor, start))


def _nodes() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]
