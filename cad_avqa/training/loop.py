"""The one training loop, for pretraining and finetuning."""

import time
from collections.abc import Callable
from dataclasses import replace

from cad_avqa.errors import UserError
from cad_avqa.training.checkpoints import Checkpoint
from cad_avqa.training.engine import Engine
from cad_avqa.training.figures import Figures, Meeting, Tally, held_out_figures
from cad_avqa.training.keeper import Keeper
from cad_avqa.training.loader import held_out_batches, training_batches
from cad_avqa.training.ranks import Ranks
from cad_avqa.training.task import Task

MOST_SKIPS_IN_A_ROW = 10
STEPS_BETWEEN_MEETINGS = {"cpu": 1, "cuda": 10}
"""Reading a figure stalls a GPU, so its ranks log, and look for a signal, only this often."""


class Loop:
    def __init__(self, task: Task, start: Checkpoint, ranks: Ranks, keeper: Keeper | None) -> None:
        """Only the first rank has a `keeper`."""
        self.task, self.settings, self.ranks, self.keeper = task, task.settings, ranks, keeper
        self.position, self.best = start.position, start.best
        self.engine = Engine(task.objective(), start, task.settings, ranks)
        self.skips_in_a_row = 0
        self.saved_at = time.monotonic()

    def train(self) -> bool:
        """Train to the end, or until asked to stop. Returns whether the run has finished."""
        task, tally, first = self.task, Tally(self.ranks), self.position.step
        stride = STEPS_BETWEEN_MEETINGS[self.ranks.device.type]
        for step, passes in enumerate(tally.timed(training_batches(task, self.ranks, first)), first):
            tally.add(self.engine.step(passes, task.batch_size(step), task.learning_rate(step)))

            done, last = step + 1, step + 1 == task.steps
            evaluating = task.held_out_size > 0 and (last or task.evaluates_after(done))
            saving = done % self.settings.checkpoint_every == 0
            if not (last or evaluating or saving or done % stride == 0):
                continue
            meeting = tally.meet(time.monotonic() - self.saved_at >= 60 * self.settings.checkpoint_minutes)
            self._record(meeting, self._evaluate(done) if evaluating else {})
            # While steps are being skipped the weights may be at fault: keep the checkpoints from before.
            if last or ((saving or meeting.stop or meeting.overdue) and not self.skips_in_a_row):
                self._save()
            if meeting.stop and not last:
                return False
            tally.restart()
        self._keep(lambda keeper: keeper.finish(self.best or self.engine.weights(), self.position))
        return True

    def _evaluate(self, done: int) -> Figures:
        sums = map(self.engine.score, held_out_batches(self.task, self.ranks))
        figures, best = held_out_figures(sums, self.ranks), self.position.best_score
        if self.task.chosen_by and (best is None or figures[self.task.chosen_by] > best):
            self.best = self.engine.weights()
            self.position = replace(self.position, best_step=done, best_score=figures[self.task.chosen_by])
        return figures

    def _record(self, meeting: Meeting, held_out: Figures) -> None:
        """Count and log the meeting's steps. `held_out` goes with the last of them."""
        last = self.position.step + len(meeting.steps) - 1
        for step, (figures, skipped) in enumerate(meeting.steps, self.position.step):
            self.position = replace(self.position, step=step + 1, skipped=self.position.skipped + skipped)
            figures |= {
                "learning_rate": self.task.learning_rate(step),
                "samples_per_second": self.task.batch_size(step) / meeting.step_seconds,
                "step_seconds": meeting.step_seconds,
                "data_wait_seconds": meeting.data_wait_seconds,
                "skipped_steps": self.position.skipped,
            }
            if self.keeper:
                self.keeper.record(step + 1, figures, held_out if step == last else {})
            self._count_skips(skipped)

    def _count_skips(self, skipped: bool) -> None:
        self.skips_in_a_row = self.skips_in_a_row + 1 if skipped else 0
        if self.skips_in_a_row >= MOST_SKIPS_IN_A_ROW:
            raise self.ranks.shared(
                UserError(
                    f"The run met {MOST_SKIPS_IN_A_ROW} non-finite steps in a row, up to step "
                    f"{self.position.step}; its checkpoints are intact. Resume with --precision fp32, "
                    "or start again with a lower --learning-rate."
                )
            )

    def _save(self) -> None:
        checkpoint = Checkpoint(self.position, self.engine.weights(), self.engine.moments(), self.best)
        self._keep(lambda keeper: keeper.save(checkpoint, self.settings.keep))
        self.saved_at = time.monotonic()

    def _keep(self, write: Callable[[Keeper], None]) -> None:
        """All ranks wait for the first to write, and learn whether it could."""
        self.ranks.lead(lambda: write(self.keeper) if self.keeper else None)
