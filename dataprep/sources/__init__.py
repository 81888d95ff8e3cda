"""From `--input` to a table of work items, and from one item to its bytes."""
