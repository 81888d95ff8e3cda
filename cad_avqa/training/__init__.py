"""The one training loop, its DeepSpeed engine, checkpoints and metrics."""
