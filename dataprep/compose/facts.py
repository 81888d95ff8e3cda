"""What is true of a concert. Each function yields the slot words and the answer of every question of one
kind that has exactly one right answer."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, permutations

from dataprep.compose.concert import SECONDS, Concert, Player

NUMBERS = ("zero", "one", "two", "three")
ORDINALS = ("first", "second", "third")
CLEARLY_LONGER = 2  # seconds

Facts = Iterator[tuple[tuple[str, ...], str]]
Names = Sequence[str]
"""Every instrument that a concert could have held."""


def yes_if(condition: object) -> str:
    return "yes" if condition else "no"


def _present(players: Sequence[Player], names: Names, count: int) -> Facts:
    there = {player.instrument for player in players}
    for asked in permutations(names, count):
        if len(set(asked) - there) <= 1:  # a pair with both absent would be too easy
            yield asked, yes_if(there.issuperset(asked))


def one_is_heard(concert: Concert, names: Names) -> Facts:
    return _present(concert.heard, names, 1)


def two_are_heard(concert: Concert, names: Names) -> Facts:
    return _present(concert.heard, names, 2)


def one_is_seen(concert: Concert, names: Names) -> Facts:
    return _present(concert.seen, names, 1)


def two_are_seen(concert: Concert, names: Names) -> Facts:
    return _present(concert.seen, names, 2)


def number_heard(concert: Concert, _: Names) -> Facts:
    yield (), NUMBERS[len(concert.heard)]


def number_seen(concert: Concert, _: Names) -> Facts:
    yield (), NUMBERS[len(concert.seen)]


def number_seen_sounding(concert: Concert, _: Names) -> Facts:
    if count := sum(bool(player.seconds) for player in concert.seen):
        yield (), NUMBERS[count]


def number_silent(concert: Concert, _: Names) -> Facts:
    if (count := sum(not player.seconds for player in concert.seen)) < 3:  # three is too rare to balance
        yield (), NUMBERS[count]


def louder(concert: Concert, _: Names) -> Facts:
    order = concert.by_loudness
    for one, other in permutations(order, 2):
        yield (one.instrument, other.instrument), yes_if(order.index(one) < order.index(other))


def louder_with_seats(concert: Concert, names: Names) -> Facts:
    seats = {player.instrument: player.seat for player in concert.players}
    for (one, other), answer in louder(concert, names):
        if (here := seats[one]) and (there := seats[other]):
            yield (one, here, other, there), answer


def louder_seat(concert: Concert, names: Names) -> Facts:
    return ((words[1::2], answer) for words, answer in louder_with_seats(concert, names))


def longer(concert: Concert, _: Names) -> Facts:
    for one, other in permutations(concert.heard, 2):
        if abs(lead := len(one.seconds) - len(other.seconds)) >= CLEARLY_LONGER:
            yield (one.instrument, other.instrument), yes_if(lead > 0)


def loudest(concert: Concert, _: Names) -> Facts:
    if len(concert.heard) > 1:
        yield (), concert.by_loudness[0].instrument


def longest(concert: Concert, _: Names) -> Facts:
    most, *rest = sorted(concert.heard, key=lambda player: -len(player.seconds))
    if rest and len(most.seconds) - len(rest[0].seconds) >= CLEARLY_LONGER:
        yield (), most.instrument


def seat_by_loudness(concert: Concert, _: Names) -> Facts:
    if len(concert.seen) > 1 and len(concert.heard) == len(concert.players):
        for word, player in ("loudest", concert.by_loudness[0]), ("lowest", concert.by_loudness[-1]):
            if player.seat:
                yield (word,), player.seat


def only_one_seen(concert: Concert, _: Names) -> Facts:
    if len(concert.seen) == 1:
        yield (), concert.seen[0].instrument


def outermost(concert: Concert, _: Names) -> Facts:
    if len(concert.seen) > 1:
        yield ("leftest",), concert.seen[0].instrument
        yield ("rightest",), concert.seen[-1].instrument


def neighbour(concert: Concert, _: Names) -> Facts:
    for left, right in pairwise(concert.seen):
        yield ("left", right.instrument), left.instrument
        yield ("right", left.instrument), right.instrument


def neighbour_of_end(concert: Concert, names: Names) -> Facts:
    for (side, instrument), answer in neighbour(concert, names):
        for word, player in concert.ends.items():
            if player.instrument == instrument:
                yield (side, word), answer


def always_playing(concert: Concert, _: Names) -> Facts:
    for player in concert.seen:
        if not SECONDS - CLEARLY_LONGER < len(player.seconds) < SECONDS:
            yield (player.instrument,), yes_if(len(player.seconds) == SECONDS)


def off_screen(concert: Concert, _: Names) -> Facts:
    yield (), yes_if(len(concert.seen) < len(concert.players))


def sound_is_from_soloist(concert: Concert, _: Names) -> Facts:
    if len(concert.seen) == len(concert.heard) == 1:
        yield (), yes_if(concert.seen == concert.heard)


def seat_of_end(concert: Concert, _: Names) -> Facts:
    for word, player in concert.ends.items():
        if player.seat and len(concert.seen) > 1:
            yield (word,), player.seat


def end_is_in_seat(concert: Concert, names: Names) -> Facts:
    for (word,), seat in seat_of_end(concert, names):
        for player in concert.seen:
            yield (word, str(player.seat)), yes_if(player.seat == seat)


def together_with(concert: Concert, _: Names) -> Facts:
    for player in concert.heard:
        others = [one for one in concert.heard if one != player and {*one.seconds} & {*player.seconds}]
        if len(others) == 1:
            yield (player.instrument,), others[0].instrument


def comes_in(concert: Concert, _: Names) -> Facts:
    return (((word,), player.instrument) for word, player in zip(ORDINALS, concert.heard, strict=False))


def comes_in_next_to(concert: Concert, _: Names) -> Facts:
    if len(order := [player.instrument for player in concert.heard]) > 1:
        yield ("before", order[1]), order[0]
        yield ("after", order[-2]), order[-1]
