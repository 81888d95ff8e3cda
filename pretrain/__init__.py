"""Audio-visual temporal alignment: stitching, pair sampling and the objective."""

from cad_avqa.models.settings import MAX_CUES

CLIPS = 6
"""Clips in one stitched video."""
CLIP_CUES = MAX_CUES // CLIPS
