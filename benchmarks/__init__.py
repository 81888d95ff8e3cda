"""Each hot path timed beside the best other way to do the same work."""
