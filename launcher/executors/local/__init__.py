"""Run jobs on this machine's GPUs and cores."""
