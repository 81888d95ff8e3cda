"""Audio-visual temporal alignment: stitching, pair sampling and the objective."""

from typing import Literal

from cad_avqa.models.settings import MAX_CUES

CLIPS = 6
"""Clips in one stitched video."""
CLIP_CUES = MAX_CUES // CLIPS

Vote = Literal["product", "mean"]
"""How the heads of an attention agree on a second."""
