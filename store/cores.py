"""How many cores this process may use."""

import os


def usable_cores() -> int:
    """A scheduler such as Slurm gives a job only some of the machine's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return cores or 1
