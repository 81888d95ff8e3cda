"""Finetuning as a task for the training loop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from cad_avqa import draws
from cad_avqa.encoders.settings import PRESETS
from cad_avqa.errors import UserError
from cad_avqa.models.inputs import Inputs, Stream
from cad_avqa.models.network import network_named
from cad_avqa.models.settings import MAX_CUES
from cad_avqa.shards.reader import Shards
from cad_avqa.storage import Place
from cad_avqa.training import statistics
from cad_avqa.training.batches import StreamBuilder, embed
from cad_avqa.training.order import Order
from cad_avqa.training.run import Data, Run
from cad_avqa.training.task import Objective, Task
from finetune.datasets import Question, load_dataset
from finetune.media import MISSING, locate
from finetune.objective import UNKNOWN, Answering, Batch
from finetune.pretrained import adopt
from finetune.settings import FinetuneSettings


class Example(NamedTuple):
    text: str
    label: int
    clip: int
    """Its number in the shards; 0 for a model that reads none."""


@dataclass(frozen=True, kw_only=True)
class QaData(Data):
    """The run keeps its questions, so a resume does not depend on the annotation files."""

    answers: tuple[str, ...]
    train: tuple[Example, ...]
    val: tuple[Example, ...]


class Finetuning(Task[FinetuneSettings, QaData]):
    command = "finetune"
    settings_type = FinetuneSettings
    data_type = QaData
    chosen_by = "accuracy"

    def __init__(self, settings: FinetuneSettings, data: QaData) -> None:
        super().__init__(settings, data)
        self.streams = _streams(settings)
        self.order = Order([len(data.train)], settings.seed)
        self.steps_per_epoch = math.ceil(len(data.train) / settings.batch_size)
        self.steps = settings.steps or settings.epochs * int(self.steps_per_epoch)
        self.held_out_size = len(data.val)

    @classmethod
    def pin(cls, settings: FinetuneSettings) -> QaData:
        reads_media, dataset = bool(_streams(settings)), load_dataset(settings)
        if reads_media and not settings.shards:
            raise UserError(f"--model {settings.model} needs --shards; make them with `cad prepare`.")
        shards = Shards(Place.of(settings.shards)) if settings.shards else None
        preset = PRESETS[settings.preset or "standard"]
        encoders = shards.manifest.encoders if shards else preset
        if settings.preset and encoders.words != preset.words:
            raise UserError(
                f"{settings.shards} was not made with --preset {settings.preset}; leave the flag out."
            )
        media, answers = shards if reads_media else None, dataset.answers()
        train, val = (
            examples(dataset.split(split), answers, media, settings.skip_missing)
            for split in ("train", "val")
        )
        return QaData(
            encoders=encoders,
            layout=media.manifest.layout if media else None,
            shards=media.shards if media else (),
            answers=tuple(answers),
            train=tuple(one for one in train if one.clip != MISSING and one.label != UNKNOWN),
            val=tuple(one for one in val if one.clip != MISSING),
        )

    def objective(self) -> Objective:
        return Answering(self.network(len(self.data.answers)))

    def initialise(self, objective: Objective) -> None:
        if self.settings.init:
            adopt(objective.network, self.settings.model, self.data, Run(self.settings.init))
        elif self.shards:
            clips = np.unique([example.clip for example in self.data.train])
            sample = draws.permutation(draws.root(self.settings.seed), len(clips))[: statistics.SAMPLE]
            statistics.measure(objective.network, self.shards, clips[sample])

    def evaluates_after(self, steps_done: int) -> bool:
        return steps_done % self.steps_per_epoch == 0

    def batch_size(self, step: int) -> int:
        """An epoch's last batch may be short."""
        return min(self.settings.batch_size, len(self.data.train) - self._first(step) % len(self.data.train))

    def batch(self, step: int, positions: np.ndarray) -> Batch:
        chosen = [self.data.train[number] for number in self.order.at(self._first(step) + positions)]
        return self.collate(chosen, self.keys(step, positions))

    def held_out_batch(self, positions: np.ndarray) -> Batch:
        return self.collate([self.data.val[number] for number in positions], positions)

    def collate(self, chosen: Sequence[Example], keys: np.ndarray) -> Batch:
        streams = self._read([example.clip for example in chosen])
        words, mask = embed(self.words, [example.text for example in chosen])
        inputs = Inputs(words, mask, streams.get("audio"), streams.get("visual"), torch.from_numpy(keys))
        return Batch(inputs, torch.tensor([example.label for example in chosen]))

    def _first(self, step: int) -> int:
        epoch, batch = divmod(step, int(self.steps_per_epoch))
        return epoch * len(self.data.train) + batch * self.settings.batch_size

    def _read(self, numbers: list[int]) -> dict[str, Stream]:
        if not self.shards:
            return {}
        clips = {
            number: self.shards[number] for number in set(numbers)
        }  # once for all of a video's questions
        longest = min(MAX_CUES, max(clip.cues for clip in clips.values()))
        layout = self.shards.manifest.layout
        builders = {name: StreamBuilder(name, layout, len(numbers), longest) for name in self.streams}
        for sample, number in enumerate(numbers):
            for name, builder in builders.items():
                builder.put(sample, 0, getattr(clips[number], name), evenly(clips[number].cues))
        return {name: builder.finish() for name, builder in builders.items()}


def examples(
    questions: Sequence[Question], answers: Sequence[str], shards: Shards | None, skip_missing: bool
) -> list[Example]:
    """One for each question; its clip is MISSING where `skip_missing` lets that pass."""
    labels = {answer: label for label, answer in enumerate(answers)}
    names = [question.media for question in questions]
    clips = (
        locate(names, shards.column("id").to_pylist(), shards.folder, skip_missing)
        if shards
        else [0] * len(names)
    )
    return [
        Example(question.text, labels.get(question.answer, UNKNOWN), clip)
        for question, clip in zip(questions, clips, strict=True)
    ]


def evenly(cues: int) -> slice | np.ndarray:
    """All the cues of a short clip; of a long one, the middles of 60 equal parts."""
    return slice(cues) if cues <= MAX_CUES else (2 * np.arange(MAX_CUES) + 1) * cues // (2 * MAX_CUES)


def _streams(settings: FinetuneSettings) -> tuple[str, ...]:
    return network_named(settings.model).streams_under(settings.network)
