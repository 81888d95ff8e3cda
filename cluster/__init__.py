"""Starting work on local ranks, Slurm and Ray."""
