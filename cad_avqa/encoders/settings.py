"""Which frozen encoders make the features. Imports nothing heavy."""

from dataclasses import dataclass
from typing import Literal

Preset = Literal["small", "standard", "paper"]


@dataclass(frozen=True)
class Encoders:
    """Each model is a hub name or a local path."""

    picture: str
    sound: str
    words: str
    fps: int = 1
    """Frames encoded, then averaged, in each second."""
    grid: int = 4
    """A frame's features are pooled to grid × grid cells."""
