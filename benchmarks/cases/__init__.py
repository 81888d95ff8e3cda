"""One file for each case. Its `results(scratch)` yields the results, given an empty folder."""
