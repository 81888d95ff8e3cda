"""Jobs on Slurm: the batch script, its submission, and Ray inside an allocation."""
