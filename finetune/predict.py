"""A finished run's answers to any questions."""

from collections.abc import Sequence
from dataclasses import replace

import safetensors.torch
import torch

from cad_avqa.errors import UserError
from cad_avqa.progress import progress
from cad_avqa.shards.reader import Shards
from cad_avqa.training.loader import in_batches, load
from cad_avqa.training.ranks import best_device
from cad_avqa.training.run import Run
from finetune.datasets import Question
from finetune.media import MISSING
from finetune.task import Finetuning, examples


@torch.no_grad()
def predict(
    run: Run, questions: Sequence[Question], top: int, batch_size: int = 64, skip_missing: bool = False
) -> tuple[list[Question], list[list[str]]]:
    """The questions that have media, and the best answers to each, best first."""
    if run.about().command != Finetuning.command:
        raise UserError(f"{run.path} is a pretraining run and answers no questions; finetune it with --init.")
    weights, device = run.finished_weights(), best_device()
    task: Finetuning = Finetuning.of(run)
    if task.shards:
        task.shards = Shards(task.shards.folder)  # the test media may have been appended since
    objective = task.objective().to(device).eval()
    objective.load_state_dict(safetensors.torch.load_file(weights))
    answers = task.data.answers
    found = examples(questions, answers, task.shards, skip_missing or task.settings.skip_missing)
    asked = [
        (question, example)
        for question, example in zip(questions, found, strict=True)
        if example.clip != MISSING
    ]
    task.data = replace(task.data, train=(), val=tuple(example for _, example in asked))
    rankings: list[list[str]] = []
    with progress("evaluate", len(asked)) as report:
        for batch in load(
            task.held_out_batch, in_batches(len(asked), batch_size), task.settings.workers, device
        ):
            best = objective.network(batch.inputs).logits.topk(min(top, len(answers))).indices
            rankings += [[answers[label] for label in row] for row in best.tolist()]
            report(len(rankings), "")
    return [question for question, _ in asked], rankings
