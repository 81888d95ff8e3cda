"""Scored runs, and which of them are seeds of one recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from cad_avqa.errors import UserError
from cad_avqa.records import to_plain
from cad_avqa.training.run import Run
from cad_avqa.training.settings import Execution
from finetune import results
from finetune.scoring import Scores

IRRELEVANT = {"seed", "skip_missing"} | {one.name for one in fields(Execution)} - {"shards"}


@dataclass(frozen=True)
class Entry:
    scores: Scores
    recipe: Mapping[str, str]
    """Every setting that could change the result, but the seed; with those of the --init run."""


def read_entry(path: Path, split: str) -> Entry:
    if path.is_file():
        return Entry(results.read_scores(path), {"model": path.stem, "file": str(path)})
    run = Run(path)
    config, file = to_plain(results.finetune_settings(run)), results.scores_file(run, split)
    if not file.exists():
        raise UserError(f"{path} has no scores for {split}; run `cad evaluate {path} --split {split}` first.")
    return Entry(results.read_scores(file), _recipe(config))


def _recipe(config: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    recipe: dict[str, str] = {}
    for name, value in config.items():
        if name == "init" and value and (source := Run(Path(value))).exists():
            recipe |= {f"{prefix}init": source.about().command} | _recipe(source.config(), f"{prefix}init.")
        elif isinstance(value, Mapping):
            recipe |= _recipe(value, f"{prefix}{name}.")
        elif name not in IRRELEVANT:
            text = "+".join(map(str, value)) if isinstance(value, list) else str(value)
            recipe[prefix + name] = text.lower() if value is None or isinstance(value, bool) else text
    return recipe


def by_recipe(entries: Sequence[Entry]) -> dict[str, list[Scores]]:
    """The scores of each recipe, under a name that gives its model and what sets it apart."""
    named: dict[str, list[Scores]] = {}
    for entry in entries:
        model = entry.recipe["model"]
        peers = [other.recipe for other in entries if other.recipe["model"] == model]
        apart = [
            f"{name}={_shortest(value, values)}"
            for name, value in entry.recipe.items()
            if len(values := {peer[name] for peer in peers if name in peer}) > 1
        ]
        named.setdefault(", ".join([model, *apart]), []).append(entry.scores)
    return named


def _shortest(value: str, values: set[str]) -> str:
    """Of a path, the least of its end that tells it from the others."""
    parts = value.split("/")
    ends = ("/".join(parts[-count:]) for count in range(1, len(parts)))
    return next((end for end in ends if sum(f"/{one}".endswith(f"/{end}") for one in values) == 1), value)
