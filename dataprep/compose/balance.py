"""Choosing questions so that their words say nothing about their answers.

Questions are dealt in rounds: one wording, with one clip for each of its answers. A wording is a template
with every slot filled but the instruments, which concerts already treat alike.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from dataprep.compose.concert import Concert
from dataprep.compose.templates import SLOT, Template

YES_NO_COST = 2  # a yes-or-no template gets half as many questions: each of its answers says less
LOOK_AT = 8  # clips, of which the one with the fewest questions so far is taken


@dataclass(frozen=True)
class Asked:
    clip: str
    template: Template
    words: tuple[str, ...]
    answer: str


Wording = dict[str, list[Asked]]
"""For each answer, the questions that could still be asked."""


def choose(
    concerts: Sequence[Concert],
    templates: Sequence[Template],
    names: Sequence[str],
    total: int,
    random: Random,
) -> list[Asked]:
    """About `total` questions, spread evenly over the templates and the clips."""
    stock = {template: _wordings(concerts, template, names, random) for template in templates}
    spent, load = Counter[Template](), Counter[str]()
    chosen: list[Asked] = []
    while len(chosen) < total and (open_templates := [one for one in templates if stock[one]]):
        template = min(open_templates, key=spent.__getitem__)
        wording = stock[template].pop(0)
        for answer, candidates in wording.items():
            place = min(range(-min(LOOK_AT, len(candidates)), 0), key=lambda i: load[candidates[i].clip])
            chosen.append(candidates.pop(place))
            load[chosen[-1].clip] += 1
            spent[template] += YES_NO_COST if answer in ("yes", "no") else 1
        if all(wording.values()):
            stock[template].append(wording)
    random.shuffle(chosen)  # a round's order would show in the ids
    return sorted(chosen, key=lambda asked: asked.clip)


def _wordings(
    concerts: Sequence[Concert], template: Template, names: Sequence[str], random: Random
) -> list[Wording]:
    slots = SLOT.findall(template.text)
    wordings: defaultdict[tuple[str, ...], Wording] = defaultdict(lambda: defaultdict(list))
    for concert in random.sample(concerts, len(concerts)):
        options = defaultdict(list)
        for words, answer in template.facts(concert, names):
            fixed = tuple(word for slot, word in zip(slots, words, strict=True) if slot != "<Object>")
            options[fixed, answer].append(words)
        for (fixed, answer), fillings in options.items():
            wordings[fixed][answer].append(Asked(concert.id, template, random.choice(fillings), answer))
    return [wording for wording in wordings.values() if len(wording) > 1]
