# Lonestar6 (TACC). An example from the site's documentation: NOT TRIED THERE.
# Jobs get, and pay for, whole nodes, so consider running the local executor inside one allocation.
defaults: [slurm, _self_]
gpu_style: none    # the partition decides, and --gres is rejected
mem_style: none
max_queued: 32     # 4 on gpu-h100
gpu_type: a100
gpu_types:
  a100: {partition: gpu-a100}
  h100: {partition: gpu-h100}
  none: {partition: normal}
