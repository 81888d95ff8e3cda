"""What a model says to one question. Imports no torch."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

STREAM_NAMES = {"audio": "sound", "visual": "picture"}


class Candidate(NamedTuple):
    answer: str
    probability: float


class Moment(NamedTuple):
    second: float
    """When it begins in the file."""
    share: float
    """Of the attention on its stream."""


@dataclass(frozen=True)
class Reply:
    question: str
    answers: tuple[Candidate, ...]
    """Best first."""
    seconds: np.ndarray
    """[T]: when each second that the model was given begins in the file."""
    attention: dict[str, np.ndarray]
    """For `audio` [T, 1] and `visual` [T, cells], where the model attended to them. Each sums to 1."""
    notes: tuple[str, ...] = ()
    """Reasons to doubt the answer, such as a missing stream."""

    @property
    def answer(self) -> str:
        return self.answers[0].answer

    def attended(self, stream: str) -> list[Moment]:
        """The stream's seconds, the most attended first."""
        shares = self.attention[stream].sum(axis=1)
        moments = map(Moment, self.seconds.tolist(), shares.tolist())
        return sorted(moments, key=lambda moment: -moment.share)
