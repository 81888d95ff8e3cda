"""The one training loop, for pretraining and finetuning."""

import time
from collections import Counter
from dataclasses import replace

import torch
from torch import Tensor

from cad_avqa.errors import UserError
from cad_avqa.progress import Report
from cad_avqa.storage import replacing
from cad_avqa.training import checkpoints, stopping
from cad_avqa.training.checkpoints import Checkpoint
from cad_avqa.training.engine import Engine, autocast, weighted_sums
from cad_avqa.training.loader import held_out_batches, training_batches
from cad_avqa.training.metrics import Log
from cad_avqa.training.ranks import Ranks
from cad_avqa.training.run import Run
from cad_avqa.training.task import Task

MOST_SKIPS_IN_A_ROW = 10
GPU_STEPS_BETWEEN_MEETINGS = 10
"""Reading a figure stalls a GPU, so its ranks log, and look for a signal, only this often."""


class Loop:
    def __init__(
        self, task: Task, run: Run, ranks: Ranks, start: Checkpoint, log: Log | None, report: Report
    ) -> None:
        self.task, self.settings, self.run, self.ranks = task, task.settings, run, ranks
        self.log, self.report = log, report
        self.position, self.best = start.position, start.best
        objective = task.objective()
        objective.load_state_dict(start.model)
        self.engine = Engine(objective, task.settings, ranks)
        self.engine.restore(start.optimizer, self.position.step - self.position.skipped)
        self.skips_in_a_row = 0
        self.saved_at = self.met_at = time.monotonic()

    def train(self) -> bool:
        """Train to the end, or until asked to stop. Returns whether the run has finished."""
        task, stride = self.task, GPU_STEPS_BETWEEN_MEETINGS if self.ranks.device.type == "cuda" else 1
        batches = training_batches(task, self.ranks, self.position.step)
        pending: list[dict[str, Tensor]] = []
        waited = 0.0
        for step in range(self.position.step, task.steps):
            asked = time.monotonic()
            passes = next(batches)
            waited += time.monotonic() - asked
            pending.append(self.engine.step(passes, task.batch_size(step), self._rate(step)))

            done, last = step + 1, step + 1 == task.steps
            evaluating = task.held_out_size > 0 and (last or task.evaluates_after(done))
            saving = last or done % self.settings.checkpoint_every == 0
            if evaluating or saving or done % stride == 0:
                stop, overdue = self._meet(pending, waited, evaluating)
                pending, waited = [], 0.0
                # While steps are being skipped the weights may be at fault: keep the checkpoints from before.
                if last or ((saving or stop or overdue) and not self.skips_in_a_row):
                    self._save()
                if stop and not last:
                    return False
                self.met_at = time.monotonic()
        self.ranks.lead(self._finish)
        return True

    def _rate(self, step: int) -> float:
        return self.settings.rate_at(step, self.task.steps, self.task.steps_per_epoch)

    def _meet(self, pending: list[dict[str, Tensor]], waited: float, evaluating: bool) -> tuple[bool, bool]:
        """Pool and log the steps since the last meeting. Returns, for all ranks alike: stop? save by the clock?"""
        overdue = time.monotonic() - self.saved_at >= 60 * self.settings.checkpoint_minutes
        sums = torch.stack([value for figures in pending for value in figures.values()])
        own = sums.new_tensor([stopping.requested.is_set(), overdue, waited])
        stop, any_overdue, waited, *pooled = self.ranks.total(torch.cat([own, sums])).tolist()
        seconds, names = (time.monotonic() - self.met_at) / len(pending), list(pending[0])
        for first in range(0, len(pooled), len(names)):
            figures = dict(zip(names, pooled[first : first + len(names)], strict=True))
            step, skipped = self.position.step, figures.pop("skipped") > 0
            self.position = replace(self.position, step=step + 1, skipped=self.position.skipped + skipped)
            figures = _means(figures) | {
                "learning_rate": self._rate(step),
                "samples_per_second": self.task.batch_size(step) / seconds,
                "step_seconds": seconds,
                "data_wait_seconds": waited / self.ranks.size / len(pending),
                "skipped_steps": self.position.skipped,
            }
            held_out = self._evaluate() if evaluating and first + len(names) == len(pooled) else {}
            if self.log:
                self.log.write(step + 1, figures, held_out)
            self.report(
                step + 1, f"loss {figures['loss']:.3f}  {figures['samples_per_second']:.0f} samples/s"
            )
            self._count_skips(skipped)
        return stop > 0, any_overdue > 0

    def _count_skips(self, skipped: bool) -> None:
        self.skips_in_a_row = self.skips_in_a_row + 1 if skipped else 0
        if self.skips_in_a_row >= MOST_SKIPS_IN_A_ROW:
            raise self.ranks.shared(
                UserError(
                    f"{self.run.path} met {MOST_SKIPS_IN_A_ROW} non-finite steps in a row, up to step "
                    f"{self.position.step}; its checkpoints are intact. Resume with --precision fp32, "
                    "or start again with a lower --learning-rate."
                )
            )

    @torch.no_grad()
    def _evaluate(self) -> dict[str, float]:
        objective = self.engine.objective.eval()
        sums: Counter[str] = Counter()
        for batch in held_out_batches(self.task, self.ranks):
            with autocast(self.settings.precision, self.ranks.device):
                sums.update({name: value.item() for name, value in weighted_sums(objective(batch)).items()})
        objective.train()
        total: Counter[str] = Counter()
        for part in self.ranks.gather(sums):
            total.update(part)
        figures = _means(dict(total))
        best = self.position.best_score
        if self.task.chosen_by and (best is None or figures[self.task.chosen_by] > best):
            self.best = self.engine.weights()
            self.position = replace(
                self.position, best_step=self.position.step, best_score=figures[self.task.chosen_by]
            )
        return figures

    def _save(self) -> None:
        checkpoint = Checkpoint(self.position, self.engine.weights(), self.engine.moments(), self.best)

        def write() -> None:
            assert self.log
            self.log.sync()
            checkpoints.save(self.run.checkpoints, checkpoint, self.settings.keep)

        self.ranks.lead(write)
        self.saved_at = time.monotonic()

    def _finish(self) -> None:
        with replacing(self.run.weights) as file:
            file.write(checkpoints.serialise(self.best or self.engine.weights()))


def _means(sums: dict[str, float]) -> dict[str, float]:
    weight = sums["weight"] or 1
    return {name: value / weight for name, value in sums.items() if name != "weight"}
