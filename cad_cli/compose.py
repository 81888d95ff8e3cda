"""`cad compose`."""

from typing import Annotated

from cad_cli.options import Config, Flat
from dataprep.compose.settings import ComposeSettings


def compose(settings: Annotated[ComposeSettings, Flat], *, config: Config = None) -> None:
    from dataprep.compose.job import compose

    composed, media = compose(settings), settings.out / settings.media
    for split, questions in composed.questions.items():
        print(f"{split}: {settings.clips[split]} clips in {media}, {questions} questions")
    print(f"unlabelled: {settings.unlabelled} clips in {settings.out / 'unlabelled'}")
    print(f"annotations for --dataset {settings.dataset}: {settings.out / 'annotations'}")
