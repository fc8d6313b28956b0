# Run jobs on this machine.
kind: local
gpus: null      # indices or UUIDs; by default CUDA_VISIBLE_DEVICES, else every GPU that the driver shows
busy_mib: 2048  # a GPU on which others use more memory than this is left alone
when_busy: wait # or fail
wait_for_all: false  # start nothing until every GPU is free
gpu_variable: CUDA_VISIBLE_DEVICES  # on AMD, ROCR_VISIBLE_DEVICES or HIP_VISIBLE_DEVICES
cpus: null      # by default the cores that the launcher may use
mem: null       # by default the machine's memory
max_jobs: null
monitor: 10     # seconds between samples of what a job uses, or false
