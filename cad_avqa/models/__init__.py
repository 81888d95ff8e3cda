"""The networks: plain torch, no I/O."""
