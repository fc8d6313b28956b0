# Alliance Canada (Rorqual, Nibi). An example from the site's documentation: NOT TRIED THERE.
# Give your account with executor.account=def-NAME, or in SBATCH_ACCOUNT. The site chooses the partition.
# State resources.mem: the default is 256 MB a core.
defaults: [slurm, _self_]
gpu_style: gpus-per-node
gpu_type: h100     # a100 on Narval
max_queued: 1000
setup:
  - module load StdEnv/2023 python/3.12
