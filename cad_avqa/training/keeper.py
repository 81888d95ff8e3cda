"""All that training writes into a run's folder. Only the first rank does, and only while it holds the claim."""

from dataclasses import dataclass

from cad_avqa.claim import Claim
from cad_avqa.progress import Report, say
from cad_avqa.storage import explained, replacing
from cad_avqa.training import checkpoints
from cad_avqa.training.checkpoints import Checkpoint, Position, Tensors
from cad_avqa.training.metrics import Log
from cad_avqa.training.run import Run


@dataclass(frozen=True)
class Keeper:
    run: Run
    claim: Claim
    log: Log
    report: Report
    hardware: str
    """Shown beside the speed, so that a job which fell back to CPUs is noticed."""

    def record(self, step: int, figures: dict[str, float], held_out: dict[str, float]) -> None:
        self.claim.confirm()
        self.log.write(step, figures, held_out)
        speed = f"{figures['samples_per_second']:.0f} samples/s on {self.hardware}"
        self.report(step, f"loss {figures['loss']:.3f}  {speed}")

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        self.claim.confirm()
        with explained(self.run.checkpoints):
            self.log.sync()
            checkpoints.save(self.run.checkpoints, checkpoint, keep)

    def finish(self, weights: Tensors, position: Position) -> None:
        self.claim.confirm()
        with replacing(self.run.weights) as file:
            file.write(checkpoints.serialise(weights))
        if position.skipped:
            say(f"{position.skipped} of {position.step} steps were not finite, and were skipped.")
