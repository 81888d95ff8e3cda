"""Fixed word vectors for questions. Every loader worker needs them, so nothing heavy is imported."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import numpy as np
import xxhash
from safetensors import safe_open
from tokenizers import Tokenizer

from cad_avqa.encoders.names import identity, pin
from cad_avqa.encoders.settings import BUILT_IN
from cad_avqa.encoders.weights import cache_path, locate, model_folder, not_a
from cad_avqa.encoders.word_table import WORDS_KIND, WordTable, convert

_WORD = re.compile(r"'s\b|[^\W_]+|[^\w\s]")


class WordVectors(ABC):
    name: str
    width: int

    def embed(self, texts: Sequence[str], length: int) -> tuple[np.ndarray, np.ndarray]:
        """float32 [texts, length, width], cut at `length` and padded on the right; and its mask."""
        vectors = np.zeros((len(texts), length, self.width), np.float32)
        mask = np.zeros((len(texts), length), bool)
        for row, text in enumerate(texts):
            # MUSIC-AVQA has full-width question marks, and names such as acoustic_guitar.
            words = self._vectors(unicodedata.normalize("NFKC", text).replace("_", " "), length)
            vectors[row, : len(words)] = words
            mask[row, : len(words)] = True
        return vectors, mask

    def __reduce__(self) -> tuple[Callable[[str], "WordVectors"], tuple[str]]:
        return load_words, (self.name,)

    @abstractmethod
    def _vectors(self, text: str, length: int) -> np.ndarray: ...


class WordPieces(WordVectors):
    """The input table of a BERT-like model, without the model."""

    def __init__(self, name: str) -> None:
        folder, _ = model_folder(name, WORDS_KIND)
        try:
            self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
            with safe_open(folder / "model.safetensors", "numpy") as weights:
                tables = [key for key in weights.offset_keys() if key.endswith("word_embeddings.weight")]
                self._table = weights.get_tensor(tables[0])
        except Exception:  # tokenizers raises nothing narrower
            raise not_a(
                name, WORDS_KIND, "it needs tokenizer.json and word_embeddings in model.safetensors"
            ) from None
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self.name, self.width = name, self._table.shape[1]

    def _vectors(self, text: str, length: int) -> np.ndarray:
        return self._table[self._tokenizer.encode(text, add_special_tokens=False).ids[:length]]


class WholeWords(WordVectors):
    """GloVe or fastText, looked up in lower case."""

    def __init__(self, name: str, table: WordTable) -> None:
        self.name, self.width = name, table.vectors.shape[1]
        self._table = table
        self._spread = float(table.vectors[:1000].std())

    def _vectors(self, text: str, length: int) -> np.ndarray:
        words = _WORD.findall(text.lower())[:length]
        vectors, known = self._table.look_up(words)
        # Rare words decide answers (erhu, suona), so each unknown one gets a fixed vector of its own.
        for place in np.flatnonzero(~known):
            random = np.random.RandomState(xxhash.xxh32_intdigest(words[place].encode()))
            vectors[place] = random.normal(0, self._spread, self.width)
        return vectors


def load_words(name: str) -> WordVectors:
    if not _converted(name).exists():
        name = pin(name)
    return _load_once(name)


@cache
def _load_once(pinned: str) -> WordVectors:
    table = _converted(pinned)
    if not table.exists():
        if pinned in BUILT_IN and pinned not in ("glove", "fasttext"):
            raise not_a(pinned, WORDS_KIND, "it is another kind of model")
        source = locate(pinned)
        if source.is_dir():
            return WordPieces(pinned)
        convert(pinned, source, table)
    return WholeWords(pinned, WordTable.open(table))


def _converted(pinned: str) -> Path:
    """Keyed by content, so that a run outlives the text file that it was trained with."""
    return cache_path(f"words-{xxhash.xxh3_64_hexdigest(identity(pinned).encode())}")
