# Perlmutter (NERSC). An example from the site's documentation and users' scripts: NOT TRIED THERE.
# Give your account with executor.account=m1234_g.
defaults: [slurm, _self_]
qos: shared        # the site's default is debug; use regular for whole nodes
gpu_style: gpus-per-node
mem_style: none
max_queued: 5000
gpu_type: a100
gpu_types:
  a100: {type: null, constraint: gpu, options: {cpus-per-task: 32}}   # shared wants 32 cores for each GPU
  a100-80g: {type: null, constraint: gpu&hbm80g, options: {cpus-per-task: 32}}
  none: {constraint: cpu}
