"""Audio-visual temporal alignment: stitching, pair sampling and the objective."""
