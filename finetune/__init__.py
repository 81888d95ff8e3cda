"""Question answering: datasets, the objective and scoring."""
