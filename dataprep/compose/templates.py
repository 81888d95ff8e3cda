"""The questions: MUSIC-AVQA's own wordings for concerts, and Clotho-AQA's manner for sound scenes."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from dataprep.compose import facts
from dataprep.compose.concert import Concert, spoken

SLOT = re.compile(r"<\w+>")

Rule = Callable[[Concert, facts.Names], facts.Facts]


@dataclass(frozen=True)
class Template:
    group: str
    type: str
    text: str
    facts: Rule

    def fill(self, words: tuple[str, ...]) -> str:
        return SLOT.sub("{}", self.text).format(*map(spoken, words))


_CONCERT: dict[tuple[str, str], dict[str, Rule]] = {
    ("Audio", "Counting"): {
        "Is there a <Object> sound?": facts.one_is_heard,
        "Are there <Object> and <Object> sound?": facts.two_are_heard,
        "How many musical instruments were heard throughout the video?": facts.number_heard,
    },
    ("Audio", "Comparative"): {
        "Is the <Object> louder than the <Object>?": facts.louder,
        "Is the <Object> playing longer than the <Object>?": facts.longer,
    },
    ("Visual", "Counting"): {
        "Is there a <Object> in the entire video?": facts.one_is_seen,
        "Are there <Object> and <Object> instruments in the video?": facts.two_are_seen,
        "How many types of musical instruments appeared in the entire video?": facts.number_seen,
    },
    ("Visual", "Location"): {
        "What kind of musical instrument is it?": facts.only_one_seen,
        "What kind of instrument is the <LRer> instrument?": facts.outermost,
        "What is the instrument on the <LR> of <Object>?": facts.neighbour,
    },
    ("Audio-Visual", "Existential"): {
        "Is the <Object> in the video always playing?": facts.always_playing,
        "Is there a voiceover?": facts.off_screen,
        "Is this sound from the instrument in the video?": facts.sound_is_from_soloist,
    },
    ("Audio-Visual", "Location"): {
        "Where is the <LL> instrument?": facts.seat_by_loudness,
        "Is the <FL> sound coming from the <LR> instrument?": facts.end_is_in_seat,
        "What is the <LR> instrument of the <FL> sounding instrument?": facts.neighbour_of_end,
        "Which is the musical instrument that sounds at the same time as the <Object>?": facts.together_with,
    },
    ("Audio-Visual", "Counting"): {
        "How many instruments are sounding in the video?": facts.number_seen_sounding,
        "How many instruments in the video did not sound from beginning to end?": facts.number_silent,
    },
    ("Audio-Visual", "Comparative"): {
        "Is the instrument on the <LR> louder than the instrument on the <LR>?": facts.louder_seat,
        "Is the <Object> on the <LR> louder than the <Object> on the <LR>?": facts.louder_with_seats,
    },
    ("Audio-Visual", "Temporal"): {
        "What is the <TH> instrument that comes in?": facts.comes_in,
        "Where is the <FL> sounding instrument?": facts.seat_of_end,
        "Which instrument makes sounds <BA> the <Object>?": facts.comes_in_next_to,
    },
}
_SCENE: dict[str, Rule] = {
    "What is the <TH> sound that comes in?": facts.comes_in,
    "What starts <BA> the <Object>?": facts.comes_in_next_to,
    "What can be heard at the same time as the <Object>?": facts.together_with,
    "What makes the loudest sound?": facts.loudest,
    "What can be heard for the longest time?": facts.longest,
    "How many different sounds are there?": facts.number_heard,
    "Can a <Object> be heard?": facts.one_is_heard,
    "Is the <Object> louder than the <Object>?": facts.louder,
}

CONCERT = [Template(*kind, *entry) for kind, entries in _CONCERT.items() for entry in entries.items()]
SCENE = [Template("Audio", "", *entry) for entry in _SCENE.items()]
