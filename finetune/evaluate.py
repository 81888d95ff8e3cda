"""`cad evaluate`: predict a split, score it, and keep both in the run."""

import os
from dataclasses import replace

from cad_avqa.errors import UserError
from cad_avqa.training.run import Run
from finetune import results
from finetune.datasets import load_dataset
from finetune.mistakes import commonest, write_mistakes
from finetune.predict import predict
from finetune.predictions import write_predictions
from finetune.scoring import TOP, Scores, score
from finetune.settings import EvaluateSettings


def evaluate(run: Run, settings: EvaluateSettings) -> Scores:
    trained, saved_split = results.finetune_settings(run), run.path / results.SPLIT_TABLE
    if not os.access(run.path, os.W_OK):
        raise UserError(f"{run.path} is read-only, and the scores are kept there; evaluate a copy of it.")
    dataset = load_dataset(
        replace(
            trained,
            annotations=settings.annotations or trained.annotations,
            split_file=saved_split if saved_split.exists() else None,
        )
    )
    asked, rankings = predict(run, dataset.split(settings.split), TOP, settings)
    scores = score(dataset, settings.split, asked, rankings)
    write_predictions(results.predictions_file(run, settings.split), asked, rankings)
    write_mistakes(results.mistakes_file(run, settings.split), commonest(asked, rankings))
    results.write_scores(results.scores_file(run, settings.split), scores)
    return scores
