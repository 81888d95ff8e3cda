"""One rank's whole life: join the others, open or create the run, and train."""

from contextlib import ExitStack

from cad_avqa.claim import claiming
from cad_avqa.progress import progress, say
from cad_avqa.storage import PARTIAL, Place, explained
from cad_avqa.training import checkpoints
from cad_avqa.training.checkpoints import Checkpoint, Position
from cad_avqa.training.creation import check_free, check_same, creating
from cad_avqa.training.loop import Loop
from cad_avqa.training.metrics import logging_from
from cad_avqa.training.ranks import Ranks, joined
from cad_avqa.training.run import About, Run, saved_steps
from cad_avqa.training.settings import TrainingSettings
from cad_avqa.training.stopping import STOPPED
from cad_avqa.training.task import Task


def train(kind: type[Task], settings: TrainingSettings, run: Run) -> int:
    """Start the run, or continue it if these settings made it. Returns the exit code."""
    settings = settings.anchored()
    with joined(settings.timeout) as ranks:
        # On the first rank `held` has the claim on the run, its log and the progress bar.
        with explained(Place.of(run.path)), ExitStack() as held:
            finished = _train(kind, settings, run, ranks, held)
        if ranks.leads:
            say(f"{run.path} has finished." if finished else _how_to_continue(run))
    return 0 if finished else STOPPED


def _train(kind: type[Task], settings: TrainingSettings, run: Run, ranks: Ranks, held: ExitStack) -> bool:
    opened: tuple[Task, Checkpoint] | None = None

    def open_run() -> int | None:
        nonlocal opened
        made = None if run.exists() else _create(kind, settings, run)
        opened = _open(kind, settings, run, held, made)
        return opened[1].position.step if opened else None

    step = ranks.lead(open_run)
    if step is None:
        return True
    task, start = opened or (
        kind(settings, run.data(kind.data_type)),
        checkpoints.load(run.checkpoints, step),
    )
    if not ranks.leads:
        return Loop(task, run, ranks, start, None, lambda done, note: None).train()
    log = held.enter_context(logging_from(run, step, ranks.size))
    return Loop(
        task, run, ranks, start, log, held.enter_context(progress(kind.command, task.steps, step))
    ).train()


def _create(kind: type[Task], settings: TrainingSettings, run: Run) -> Task:
    check_free(run.path)
    task = kind(settings, kind.pin(settings))
    if task.shards and not task.shards.manifest.finished:
        say(
            f"{settings.shards} is still being prepared; this run keeps to its present {len(task.shards)} clips."
        )
    objective = task.first_objective()
    with creating(run) as staged:
        staged.describe(About(command=kind.command, steps=task.steps), task.data)
        staged.write_settings(settings)
        for name, text in task.attachments().items():
            staged.write(name, text)
        checkpoints.save(staged.checkpoints, Checkpoint(Position(), objective.state_dict()), settings.keep)
    return task


def _open(
    kind: type[Task], settings: TrainingSettings, run: Run, held: ExitStack, made: Task | None
) -> tuple[Task, Checkpoint] | None:
    """Claim the run and find where it stands; None if it has finished."""
    stored = check_same(run, kind.command, settings)
    held.enter_context(claiming(Place.of(run.path)))
    task = made or kind(settings, run.data(kind.data_type))  # refuses shards other than the pinned ones
    start = None if run.weights.exists() else checkpoints.newest_whole(run.checkpoints)
    if settings != stored:
        run.write_settings(settings)
    for leftover in run.path.glob(f".*.*.*{PARTIAL}"):
        leftover.unlink()
    return (task, start) if start else None


def _how_to_continue(run: Run) -> str:
    return (
        f"Stopped, with step {saved_steps(run.checkpoints)[-1]} saved. Continue with: cad resume {run.path}"
    )
