"""Making a run's folder, so that there is never a run without its first checkpoint."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path

from cad_avqa.claim import CLAIM, claiming
from cad_avqa.errors import UserError
from cad_avqa.records import differences, to_plain
from cad_avqa.storage import PARTIAL, Place, sync
from cad_avqa.training.run import CONFIG, Run
from cad_avqa.training.settings import Execution, TrainingSettings

STAGE = f".run{PARTIAL}"
BYSTANDERS = {"slurm", "ray"}
"""What a folder may hold and still be free: `cad submit` keeps its script and log there."""


def check_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UserError(f"--out {folder} is a file; name a new folder.")
    names = {path.name for path in folder.glob("*") if not path.name.startswith(CLAIM)} - BYSTANDERS
    if names and STAGE not in names:  # with a stage, the rest is ours, from a launch killed while it moved in
        raise UserError(f"--out {folder} holds other work ({min(names)}); name a new or empty folder.")


def check_same(run: Run, command: str, settings: TrainingSettings) -> TrainingSettings:
    """Refuse to continue a run with another recipe. Returns the settings that it last used."""
    if (held := run.about().command) != command:
        raise UserError(f"--out {run.path} holds a {held} run; name a new folder.")
    stored = run.settings(type(settings))
    if changed := list(differences(_recipe(stored), _recipe(settings))):
        raise UserError(
            f"--out {run.path} holds a run with other settings ({'; '.join(changed)}); "
            "name a new folder, or continue that run with `cad resume`."
        )
    return stored


def _recipe(settings: TrainingSettings) -> dict[str, object]:
    free = {one.name for one in fields(Execution)}
    return {name: value for name, value in to_plain(settings).items() if name not in free}


@contextmanager
def creating(run: Run) -> Iterator[Run]:
    """Give a hidden folder to fill, which then becomes the run."""
    in_place = (
        run.path.exists()
    )  # it may be a mount point, or hold a job's open log, so it cannot be replaced
    stage = run.path / STAGE if in_place else run.path.with_name(f".{run.path.name}{PARTIAL}")
    with claiming(Place.of(run.path if in_place else stage)):
        if run.exists():
            raise UserError(
                f"Another job has just made {run.path}; wait for it to end, or give another folder."
            )
        shutil.rmtree(Run(stage).checkpoints, ignore_errors=True)
        try:
            yield Run(stage)
        except BaseException:
            shutil.rmtree(stage, ignore_errors=True)
            raise
        if in_place:
            _move_in(stage, run)
        else:
            stage.rename(run.path)
        sync(run.path if in_place else run.path.parent)


def _move_in(stage: Path, run: Run) -> None:
    shutil.rmtree(run.checkpoints, ignore_errors=True)
    for entry in sorted(stage.iterdir(), key=lambda entry: entry.name == CONFIG):  # the config makes it a run
        entry.replace(run.path / entry.name)
    stage.rmdir()
