"""One file for each model that `--model` can name."""
