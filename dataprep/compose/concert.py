"""The plan of one clip: who stands where, how loud each is, and who sounds in which second."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

SECONDS = 10
SEATS = {0: (), 1: ("middle",), 2: ("left", "right"), 3: ("left", "middle", "right")}
LEVELS = (-20, -25, -30)  # dBFS; no two players of a clip share one
GROUP_WEIGHTS = (1.0, 4.0, 2.0, 2.0)  # by the number who sound at once: solos let each be heard alone


@dataclass(frozen=True)
class Player:
    instrument: str
    seat: str | None
    """None for a player who is off-screen."""
    seconds: tuple[int, ...]
    """Those in which the player sounds."""
    level: int | None
    """In dBFS; None for a player who never sounds."""


@dataclass(frozen=True)
class Concert:
    id: str
    players: tuple[Player, ...]
    """From left to right, then those off-screen. No instrument occurs twice."""
    lights: bool
    """Whether the stage lights show who is sounding."""

    @property
    def seen(self) -> list[Player]:
        return [player for player in self.players if player.seat]

    @property
    def heard(self) -> list[Player]:
        """In the order in which they come in. No two come in together."""
        return sorted((player for player in self.players if player.seconds), key=lambda one: one.seconds[0])

    @property
    def by_loudness(self) -> list[Player]:
        """The loudest first."""
        return sorted(self.heard, key=lambda player: -(player.level or 0))

    @property
    def ends(self) -> dict[str, Player]:
        """The first player, and the last where that has one meaning: last to come in and last to stop."""
        *earlier, last = self.heard
        outlasts = earlier and all(player.seconds[-1] < last.seconds[-1] for player in earlier)
        return {"first": self.heard[0]} | ({"last": last} if outlasts else {})


def plan(clip_id: str, instruments: Sequence[str], picture: bool, random: np.random.Generator) -> Concert:
    """Instruments are drawn evenly and affect nothing else, so naming one gives no answer away."""
    headcount = int(random.choice([1, 2, 3], p=[0.2, 0.35, 0.45]))
    seats: list[str | None] = [*SEATS[headcount]] if picture else [None] * headcount
    if picture and random.random() < 0.25:
        seats.append(None)
    heard = _who_plays(seats, random)
    parts = dict(zip(heard, _arrange(len(heard), random), strict=True))
    levels = dict(zip(heard, random.permutation(LEVELS).tolist(), strict=False))
    names = random.permutation(instruments).tolist()
    players = (Player(names[i], seat, parts.get(i, ()), levels.get(i)) for i, seat in enumerate(seats))
    return Concert(clip_id, tuple(players), lights=picture and random.random() < 0.9)


def _who_plays(seats: Sequence[str | None], random: np.random.Generator) -> list[int]:
    """The places of those who ever sound, in the order in which they come in."""
    silent_share = 0.4 if None in seats else 0.15
    while True:
        heard = [place for place, seat in enumerate(seats) if not seat or random.random() > silent_share]
        if 1 <= len(heard) <= len(LEVELS):
            return random.permutation(heard).tolist()


def _arrange(count: int, random: np.random.Generator) -> list[tuple[int, ...]]:
    """Each player's seconds. Who sounds changes nearly every second, so that seconds can be told apart."""
    entries = np.cumsum([random.random() < 0.2, *random.integers(2, 4, count - 1)]).tolist()
    groups: list[tuple[int, ...]] = []
    for second in range(SECONDS):
        entered = range(sum(entry <= second for entry in entries))
        options = [group for size in range(len(entered) + 1) for group in combinations(entered, size)]
        weights = np.array([GROUP_WEIGHTS[len(group)] * (0.3 if group in groups else 1) for group in options])
        drawn = options[random.choice(len(options), p=weights / weights.sum())]
        groups.append((entries.index(second),) if second in entries else drawn)
    parts = [tuple(second for second, group in enumerate(groups) if one in group) for one in range(count)]
    if entries[0] == 0 and random.random() < 0.15:
        parts[0] = tuple(range(SECONDS))
    return parts


def caption(concert: Concert) -> str:
    """A true sentence about what sounds."""
    *others, last = sorted(with_article(player.instrument) for player in concert.heard)
    verb = "playing" if concert.seen else "heard"
    return f"{', '.join(others)} and {last} are {verb}" if others else f"{last} is {verb}"


def spoken(instrument: str) -> str:
    return instrument.replace("_", " ")


def with_article(instrument: str) -> str:
    return f"{'an' if instrument[0] in 'aeio' else 'a'} {spoken(instrument)}"
