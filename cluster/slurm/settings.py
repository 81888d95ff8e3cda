"""The options of `cad submit slurm`."""

from dataclasses import dataclass

from cluster.job import Request


@dataclass(frozen=True, kw_only=True)
class SlurmSettings(Request):
    mem: str | None = None
    """Memory for each node, as in 64G. [default: the cluster's]"""
    time: str | None = None
    """Time limit of one turn, as in 12:00:00. The job saves before it and requeues. [default: the partition's]"""
    partition: str | None = None
    """[default: the cluster's]"""
    account: str | None = None
    """[default: yours]"""
    job_name: str | None = None
    """[default: cad- and the command's name]"""
    setup: tuple[str, ...] = ()
    """A line of shell to run first, as in 'module load cuda'. Repeat the flag for more."""
    sbatch: tuple[str, ...] = ()
    """One more #SBATCH option, as in qos=high or --sbatch=--exclusive. Repeat the flag for more."""
