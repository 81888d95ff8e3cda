"""Finding each question's clip among the shards."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from cad_avqa.errors import UserError

MISSING = -1


def locate(
    names: Sequence[str], clip_ids: Iterable[str], shards: object, skip_missing: bool = False
) -> list[int]:
    """The clip number for each name: by id, or else by bare name where that is unique.

    With `skip_missing`, a name without a clip gets MISSING. `shards` names the folder in errors.
    """
    names = [composed(name) for name in names]
    wanted = set(names)
    bare_names = {bare(name) for name in wanted}
    exact: dict[str, int] = {}
    namesakes: defaultdict[str, dict[str, int]] = defaultdict(dict)
    for number, clip_id in enumerate(map(composed, clip_ids)):
        if clip_id in wanted:
            exact[clip_id] = number
        if bare(clip_id) in bare_names:
            namesakes[bare(clip_id)][clip_id] = number

    def number_of(name: str) -> int:
        if name in exact:
            return exact[name]
        matches = {one: number for one, number in namesakes[bare(name)].items() if same_file(one, name)}
        if len(matches) > 1:
            raise UserError(
                f"{name!r} could be any of {first_few(list(matches))} in {shards}; "
                "name it by its path in the annotations, or prepare only one of them."
            )
        return next(iter(matches.values()), MISSING)

    numbers = {name: number_of(name) for name in dict.fromkeys(names)}
    missing = [name for name, number in numbers.items() if number == MISSING]
    if missing and (not skip_missing or len(missing) == len(numbers)):
        affected = sum(numbers[name] == MISSING for name in names)
        cure = "check --shards" if len(missing) == len(numbers) else "prepare them, or pass --skip-missing"
        raise UserError(
            f"{shards} lacks {len(missing)} of {len(numbers)} media files, for {affected} questions "
            f"({first_few(missing)}); {cure}."
        )
    return [numbers[name] for name in names]


def composed(name: str) -> str:
    """macOS stores é in a file's name as two characters, and a table holds it as one."""
    return unicodedata.normalize("NFC", name)


def bare(name: str) -> str:
    return name.rpartition("/")[2]


def same_file(one: str, other: str) -> bool:
    """Whether one path ends in the other: `a/x` may be `x` or `videos/a/x`, but is never `b/x`."""
    return f"/{one}".endswith(f"/{other}") or f"/{other}".endswith(f"/{one}")


def first_few(items: Sequence[object], count: int = 3) -> str:
    return ", ".join([*map(repr, items[:count]), *["…"] * (len(items) > count)])
