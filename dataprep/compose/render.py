"""A plan and its performances, turned into samples and frames."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from dataprep.compose.concert import SECONDS, Concert
from dataprep.compose.performance import RATE, Performance, Recording, pick

HEIGHT, WIDTH = 224, 336
LEAST_CROP = 0.8  # of a still's width and height: more would often cut the instrument off
DIMMED = 0.45
LAMP, LAMP_HEIGHT = (255, 244, 200), 14
ROOM_NOISE = 3e-4  # -70 dBFS; recorded silence is never exactly zero
FADE = np.minimum(1, np.minimum(np.arange(RATE), np.arange(RATE)[::-1]) / (0.01 * RATE)).astype(np.float32)


def mix(concert: Concert, performances: Sequence[Performance], random: np.random.Generator) -> np.ndarray:
    """Mono samples, in which every second of a player has exactly that player's level."""
    sound = ROOM_NOISE * random.standard_normal((SECONDS, RATE), np.float32)
    for player, performance in zip(concert.players, performances, strict=True):
        if player.level is not None:
            recording = pick(performance.recordings, random)
            part = _excerpts(recording, len(player.seconds), random) * FADE
            sound[list(player.seconds)] += part * 10 ** (player.level / 20) / part.std(axis=1, keepdims=True)
    return sound.ravel() / max(1, np.abs(sound).max() / 0.95)


def _excerpts(recording: Recording, count: int, random: np.random.Generator) -> np.ndarray:
    """Audible seconds that follow on from one another for as long as the recording allows."""
    starts = [random.choice(recording.starts)]
    while len(starts) < count:
        onward = starts[-1] + RATE
        starts.append(onward if onward in recording.starts else random.choice(recording.starts))
    return np.stack([recording.samples[start : start + RATE] for start in starts])


def film(concert: Concert, performances: Sequence[Performance], random: np.random.Generator) -> np.ndarray:
    """One RGB frame for each second."""
    frames = np.zeros((SECONDS, HEIGHT, WIDTH, 3), np.uint8)
    width = min(HEIGHT, WIDTH // len(concert.seen))
    margin = (WIDTH - width * len(concert.seen)) // 2
    for place, (player, performance) in enumerate(zip(concert.seen, performances, strict=False)):
        panel = frames[:, :, margin + place * width :][:, :, :width]
        portrait = _portrait(performance, width, random)
        panel[:] = (portrait * np.float32(DIMMED)).astype(np.uint8) if concert.lights else portrait
        if concert.lights:
            portrait[:LAMP_HEIGHT] = portrait[-LAMP_HEIGHT:] = LAMP
            panel[list(player.seconds)] = portrait
    return frames


def _portrait(performance: Performance, width: int, random: np.random.Generator) -> np.ndarray:
    """A still with its own crop and mirroring, since a few performances must fill many concerts."""
    still = pick(performance.stills, random)
    size = np.array(still.size)
    kept = size * random.uniform(LEAST_CROP, 1, 2)
    left, top = (size - kept) * random.random(2)
    crop = still.resize(
        (width, HEIGHT), Image.Resampling.BILINEAR, (left, top, left + kept[0], top + kept[1])
    )
    return np.array(crop.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else crop)
