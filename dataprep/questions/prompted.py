"""Questions from a model that follows instructions, made to name what the caption names.

Pretraining gains from a question that names something in the clip. Left alone, Flan-T5-small turns
"An accordion in the middle." into "What is the name of the instrument?".
"""

import re
from collections.abc import Sequence
from itertools import takewhile

import torch
from torch import Tensor

from dataprep.questions.t5 import T5

PROMPT = "Generate a question about this sentence: {}"
OPENING = "Where is the {}"
LENGTH = 24
FREE = -1
MOST_REMEMBERED = 100_000

_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")
_ARTICLE = re.compile(r"^(an?|the)\s+", re.IGNORECASE)
_AFTER_SUBJECT = {"is", "are", "on", "in", "at", "with", "and", "that", "who"}


class PromptedQuestions:
    """The seed picks one of the caption's sentences. Decoding is greedy, so each sentence is asked once."""

    def __init__(self, t5: T5) -> None:
        self._t5 = t5
        self._asked: dict[str, str] = {}

    def __call__(self, captions: Sequence[str], seeds: Sequence[int]) -> list[str]:
        split = map(_SENTENCE_END.split, captions)
        sentences = [parts[seed % len(parts)] for parts, seed in zip(split, seeds, strict=True)]
        if len(self._asked) > MOST_REMEMBERED:
            self._asked.clear()
        self._asked |= self._ask([new for new in dict.fromkeys(sentences) if new not in self._asked])
        return [self._asked[sentence] for sentence in sentences]

    def _ask(self, sentences: list[str]) -> dict[str, str]:
        asked = self._write(dict.fromkeys(sentences, ""))
        lost = [s for s, question in asked.items() if subject(s) not in question.lower()]
        return asked | self._write({sentence: OPENING.format(subject(sentence)) for sentence in lost})

    def _write(self, openings: dict[str, str]) -> dict[str, str]:
        """Each sentence's question, which the model continues from the given opening."""
        plan = torch.full((len(openings), LENGTH), FREE)
        for row, opening in zip(plan, openings.values(), strict=True):
            tokens = self._t5.tokenizer.encode(opening, add_special_tokens=False)[:LENGTH]
            row[: len(tokens)] = torch.tensor(tokens)
        questions = self._t5.write([PROMPT.format(sentence) for sentence in openings], plan, _follow)
        return dict(zip(openings, questions, strict=True))


def subject(sentence: str) -> str:
    """The opening words, less the article, up to a verb or a place: "french horn" in "A French horn is…"."""
    words = re.findall(r"[\w'-]+", _ARTICLE.sub("", sentence).lower())
    return " ".join(takewhile(lambda word: word not in _AFTER_SUBJECT, words[:3]))


def _follow(logits: Tensor, planned: Tensor) -> Tensor:
    return torch.where(planned == FREE, logits.argmax(-1), planned)
