"""Submit jobs to Slurm, chained by dependencies, and read back what became of them."""
