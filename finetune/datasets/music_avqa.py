"""MUSIC-AVQA (Li et al., 2022), its v2.0, the rephrased test files of MUSIC-AVQA-R, and its audio part."""

import json
import re
from collections.abc import Sequence
from typing import Any

from finetune.datasets.base import Dataset, Question
from finetune.datasets.files import Row, find, json_rows, parse_rows, question_ids, text_of

SLOT = re.compile(r"<\w+>")
TYPES = {
    "Audio": ("Counting", "Comparative"),
    "Visual": ("Counting", "Location"),
    "Audio-Visual": ("Existential", "Location", "Counting", "Comparative", "Temporal"),
}


class MusicAvqa(Dataset):
    protocols = ("v1", "v2-balance", "v2-bias")
    columns = tuple((group, kind) for group, kinds in TYPES.items() for kind in kinds)

    def default_protocol(self) -> str:
        present = (one for one in self.protocols if any(self.path.glob(file_name(one, "*"))))
        return next(present, "v1")

    def read(self, split: str) -> Sequence[Question]:
        file = find(self.path, file_name(self.protocol, split))
        rows = json_rows(file)
        numbered = zip(question_ids(rows, "question_id"), rows, strict=True)
        return parse_rows(file, numbered, lambda pair: parse(*pair))


class AudioMusicAvqa(MusicAvqa):
    def read(self, split: str) -> Sequence[Question]:
        return [question for question in super().read(split) if question.group == "Audio"]


def file_name(protocol: str, split: str) -> str:
    """v2.0 is trained on one half and tested on both, so a split may name its own: `test-bias`."""
    part, _, half = split.partition("-")
    if protocol == "v1" or half not in ("", "balance", "bias"):
        return f"avqa-{split}.json"
    return f"{part}_{half or protocol.removeprefix('v2-')}.json"


def parse(question_id: str | int, row: Row) -> Question:
    group, kind = listed(row["type"])
    text = fill(text_of(row, "question_content"), listed(row.get("templ_values")))
    answer = text_of(row, "answer" if "answer" in row and "anser" not in row else "anser")
    return Question(question_id, text_of(row, "video_id"), text, answer, kind, group)


def listed(value: Any) -> list[str]:
    """A list, or JSON for one inside a string."""
    return json.loads(value) if isinstance(value, str) and value else value or []


def fill(template: str, values: Sequence[str]) -> str:
    """Slots fill from left to right. `acoustic_guitar` becomes two words, which word vectors know."""
    if len(SLOT.findall(template)) > len(values):
        raise ValueError(f"{template!r} has more slots than templ_values has words")
    words = iter(values)
    return SLOT.sub(lambda _: str(next(words)).replace("_", " "), template).replace("？", "?")
