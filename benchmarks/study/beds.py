"""The two test beds. They were fixed before anything was tuned on them; changing one voids every figure."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Bed:
    sources: str
    """Its folder of real material."""
    compose: str
    """Flags for `cad compose`."""
    media: str
    dataset: str
    """Flags for `cad finetune`."""


BEDS = {
    "concerts": Bed(
        sources="instruments",
        compose="--train 600 --val 100 --test 270 --unlabelled 1000 --questions 12 --seed 0",
        media="videos",
        dataset="--dataset music-avqa",
    ),
    "sounds": Bed(
        sources="esc10",
        compose="--sound-only --train 800 --val 150 --test 450 --unlabelled 0 --questions 8 --seed 0",
        media="audio",
        dataset="--dataset clotho-aqa --protocol unanimous",
    ),
}
