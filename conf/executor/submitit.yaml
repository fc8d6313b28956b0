# Submit jobs to Slurm through submitit. It takes the keys of slurm.yaml.
defaults: [slurm, _self_]
kind: submitit
