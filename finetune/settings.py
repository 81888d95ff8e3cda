"""Finetuning's settings. Imports no torch."""

from dataclasses import dataclass
from pathlib import Path

from cad_avqa.encoders.settings import Preset
from cad_avqa.errors import UserError
from cad_avqa.training.settings import TrainingSettings
from finetune.datasets.settings import DatasetSettings


@dataclass(frozen=True, kw_only=True)
class FinetuneSettings(TrainingSettings, DatasetSettings):
    init: Path | None = None
    """Start from this finished run's weights. Its model and network settings become the defaults."""
    preset: Preset | None = None
    """Without --shards, whose word vectors to use. [default: standard]"""
    epochs: int = 25
    """Passes over the training questions."""
    skip_missing: bool = False
    """Leave out questions whose media is not in the shards; scores say how many."""

    def __post_init__(self) -> None:
        TrainingSettings.__post_init__(self)
        DatasetSettings.__post_init__(self)
        if self.init and not self.shards:
            raise UserError("--init needs --shards, made with the same encoders as that run's.")
