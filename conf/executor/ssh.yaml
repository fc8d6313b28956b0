# Run jobs on machines that have no scheduler, through ssh and your own SSH config.
kind: ssh
inventory: null   # an Ansible inventory, a file with a host on each line, or names: a,b
ssh_config: null  # a file to use instead of ~/.ssh/config
options: {}       # further options of ssh, such as {ProxyJump: gate}
gpus: null        # on each host; by default every GPU that its nvidia-smi shows
busy_mib: 2048    # a GPU on which others use more memory than this is left alone
cpus: null        # on each host; by default all its cores
mem: null         # on each host; by default all its memory
max_jobs: null    # on all hosts together
reconnect: 10m    # how long to keep trying a host that stops answering
