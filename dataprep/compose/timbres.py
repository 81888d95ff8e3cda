"""Synthesised instruments, each with its own register, overtones and envelope."""

from dataclasses import dataclass

import numpy as np

from dataprep.compose.performance import RATE, Recording

SCALE = (0, 2, 4, 7)  # semitones
TUNE_SECONDS = 3


@dataclass(frozen=True)
class Timbre:
    pitch: float
    """Of the lowest note, in Hz."""
    partials: dict[float, float]
    """Amplitude by multiple of the pitch."""
    notes_a_second: int
    decay: float = 0.0
    """Per second; 0 for a held note."""
    vibrato: float = 0.0
    noise: float = 0.0


TIMBRES = {
    "accordion": Timbre(196, {1: 1, 1.02: 0.8, 3: 0.8, 3.06: 0.6, 5: 0.6, 7: 0.4}, 1),
    "acoustic_guitar": Timbre(98, {1: 1, 2: 0.8, 3: 0.5, 4: 0.3}, 4, decay=7),
    "drum": Timbre(55, {1: 1, 1.6: 0.5}, 4, decay=22, noise=0.5),
    "flute": Timbre(880, {1: 1, 2: 0.08}, 2, vibrato=0.004),
    "piano": Timbre(330, {1: 1, 2: 0.4, 3: 0.15}, 2, decay=4),
    "trumpet": Timbre(440, {1: 0.3, 2: 0.6, 3: 1, 4: 1, 5: 0.7, 6: 0.3}, 3, decay=1),
    "violin": Timbre(660, {1: 1, 2: 0.3, 4: 0.4, 5: 0.6, 6: 0.6, 7: 0.5, 8: 0.4}, 1, vibrato=0.015),
    "xylophone": Timbre(1760, {1: 1, 2.76: 0.4}, 8, decay=30),
}


def synthesise(instrument: str, random: np.random.Generator) -> Recording:
    timbre = TIMBRES[instrument]
    time = np.arange(RATE // timbre.notes_a_second, dtype=np.float32) / RATE
    semitones = random.choice(SCALE, (TUNE_SECONDS * timbre.notes_a_second, 1)) + random.uniform(-0.3, 0.3)
    pitches = (timbre.pitch * 2 ** (semitones / 12)).astype(np.float32)
    phase = pitches * (
        2 * np.pi * time + timbre.vibrato / 6 * np.sin(2 * np.pi * 6 * time)
    )  # notes × samples
    notes = sum(amplitude * np.sin(multiple * phase) for multiple, amplitude in timbre.partials.items())
    hiss = timbre.noise * random.standard_normal(phase.shape, np.float32)
    envelope = np.exp(-timbre.decay * time) * np.minimum(1, np.minimum(time, time[::-1]) / 0.005)
    return Recording.of(((notes + hiss) * envelope).ravel())
