"""A user's own table of media, question and answer, with type, split and id where it has them."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

import xxhash

from cad_avqa.errors import UserError
from cad_avqa.tables import is_table
from finetune.datasets.base import Dataset, Question
from finetune.datasets.files import Row, question_ids, table_rows, without_extension

COLUMNS = {
    "media": ["video", "audio", "file", "file_name", "path", "clip", "video_id", "video_name"],
    "question": ["question_text"],
    "answer": ["label"],
    "type": ["question_type"],
    "group": [],
    "split": [],
    "id": ["question_id"],
}
SPLIT_NAMES = {"training": "train", "valid": "val", "validation": "val", "dev": "val", "testing": "test"}
HELD_OUT_SHARE = 0.1


class Custom(Dataset):
    def read(self, split: str) -> Sequence[Question]:
        rows, wanted = self._rows, split_name(split)
        if wanted == "val" and self._drawn and "val" not in self._drawn.values():
            raise UserError(
                f"{self.path} has too few media files ({len(self._drawn)}) to hold some out for validation; "
                "add more, or a split column with train and val rows."
            )
        spelt = {key: spellings(row[key] for row in rows) for key in ("answer", "type", "group")}
        return [
            Question(number, row["media"], row["question"], **{key: spelt[key][row[key]] for key in spelt})
            for number, row in zip(question_ids(rows, "id"), rows, strict=True)
            if self._split_of(row) == wanted
        ]

    def drawn_split(self) -> str | None:
        if not self._drawn:
            return None
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([("media", "split"), *sorted(self._drawn.items())])
        return text.getvalue()

    def _split_of(self, row: Row) -> str:
        return self._drawn.get(row["media"], "train") if row["split"] in ("", "train") else row["split"]

    @cached_property
    def _rows(self) -> list[Row]:
        table = only_table(self.path)
        rows = [tidy(row) for row in table_rows(table, COLUMNS, required=["media", "question", "answer"])]
        if any(row["split"] for row in rows):
            for row in rows:
                if not re.fullmatch(r"train|(val|test)([-_].+)?", row["split"]):
                    raise UserError(
                        f"{table}, row {row['row']} has the split {row['split']!r}; "
                        "give train, val or test, or for a further one a name such as test-hard."
                    )
        return rows

    @cached_property
    def _drawn(self) -> dict[str, str]:
        """The splits that the table leaves to us: all three, or a validation split out of its training rows."""
        given = {row["split"] for row in self._rows}
        if "val" in given:
            return {}
        file = self.settings.split_file
        saved = table_rows(file, {"media": [], "split": []}, required=["media", "split"]) if file else []
        known = {row["media"]: split_name(row["split"]) for row in saved}
        media = {row["media"] for row in self._rows if row["split"] in ("", "train")}
        return known | draw_split(media - known.keys(), ["val", "test"] if "" in given else ["val"])


def draw_split(media: Iterable[str], held_out: Sequence[str]) -> dict[str, str]:
    """By a hash of the name, so neither the order of the rows nor the training seed moves a clip."""
    order = sorted(media, key=lambda name: xxhash.xxh3_64_intdigest(name.encode()))
    count = max(1, round(HELD_OUT_SHARE * len(order))) if len(order) > len(held_out) else 0
    splits = [split for split in held_out for _ in range(count)]
    return dict.fromkeys(order, "train") | dict(zip(order, splits, strict=False))


def only_table(path: Path) -> Path:
    if not path.is_dir():
        return path
    tables = [file for file in path.iterdir() if is_table(file.name) and file.name[0] not in ".~"]
    if len(tables) != 1:
        raise UserError(f"{path} holds {len(tables)} tables; give --annotations the path of the one to use.")
    return tables[0]


def spellings(words: Iterable[str]) -> dict[str, str]:
    """Each word's commonest spelling, so that `Yes` and `yes` are one answer and `NA` stays `NA`."""
    counts = Counter(words)
    commonest = {word.casefold(): word for word in sorted(counts, key=lambda word: (counts[word], word))}
    return {word: commonest[word.casefold()] for word in counts}


def tidy(row: Row) -> Row:
    words = {key: plain(row.get(key, "")) for key in ("question", "answer", "type", "group")}
    media = without_extension(row["media"].replace("\\", "/").removeprefix("./"))
    return row | words | {"media": media, "split": split_name(row.get("split", ""))}


def plain(cell: str) -> str:
    """With single, ordinary spaces, and one code for each accented letter."""
    return " ".join(unicodedata.normalize("NFC", cell).split())


def split_name(cell: str) -> str:
    return SPLIT_NAMES.get(cell.lower(), cell.lower())
