"""Captions that cost nothing: the encoders' own classifiers, applied to features that already exist."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from cad_avqa.encoders.picture import PictureEncoder
from cad_avqa.errors import UserError
from dataprep.captions import Scene

PLACES = ("on the left", "in the middle", "on the right")
SURE = 0.5
"""The probability from which a label is named beside the likeliest one. A wrong name misleads pretraining."""
MOST_TAGS = 3

Key = TypeVar("Key")


class LabelCaptioner:
    """One sentence for each thing seen, such as "A cello on the left. A flute on the right." """

    def __init__(self, picture: PictureEncoder) -> None:
        if not picture.labels:
            raise UserError(
                "The picture model has no named classes to make captions of; "
                "choose a GIT caption model, or pass --no-captions."
            )
        self._picture = picture
        self._shares = place_shares(picture.grid)

    def __call__(self, scenes: Sequence[Scene]) -> list[str]:
        return [self._describe(scene.visual.present) for scene in scenes if scene.visual]

    def _describe(self, features: np.ndarray) -> str:
        grid = self._picture.grid
        columns = features.reshape(-1, grid, features.shape[-1]).mean(0)  # over time and rows
        probabilities = self._picture.classify(self._shares @ columns)  # [places, labels]
        # A thing shows in its neighbours' cells too, so it is named once, where it is likeliest.
        found = {label: probabilities[:, label].max() for label in probabilities.argmax(1)}
        placed = sorted((probabilities[:, label].argmax(), label) for label in _sure(found))
        things = [(self._picture.labels[label], PLACES[place if grid > 1 else 1]) for place, label in placed]
        return " ".join(f"{'An' if name[0] in 'aeiouAEIOU' else 'A'} {name} {at}." for name, at in things)


def describe_sound(tags: Mapping[str, float]) -> str:
    """AudioSet's names list synonyms, as in "Violin, fiddle"; the first is used."""
    return " ".join(f"{tag.split(',')[0]} is heard." for tag in _sure(tags)[:MOST_TAGS])


def place_shares(grid: int) -> np.ndarray:
    """How much each column of cells counts towards each third of the frame: [places, grid]."""
    return np.eye(grid).repeat(len(PLACES), axis=0).reshape(len(PLACES), grid, grid).mean(1)


def _sure(probabilities: Mapping[Key, float]) -> list[Key]:
    ranked = sorted(probabilities, key=lambda key: -probabilities[key])
    return ranked[:1] + [key for key in ranked[1:] if probabilities[key] >= SURE]
