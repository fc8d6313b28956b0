# Jean Zay (IDRIS). An example from the site's documentation and users' scripts: NOT TRIED THERE.
# The account, the QOS and the modules change with the GPU type. IDRPROJ is your project's name.
defaults: [slurm, _self_]
mem_style: none    # memory follows the cores, and every --mem option is rejected
options: {hint: nomultithread}
gpu_type: h100
gpu_types:
  h100:
    type: null     # chosen by the constraint, not in --gres
    constraint: h100
    account: ${oc.env:IDRPROJ}@h100
    qos: qos_gpu_h100-t3
    setup: [module purge, module load arch/h100]
  v100:
    type: null
    constraint: v100-32g
    account: ${oc.env:IDRPROJ}@v100
  none:
    account: ${oc.env:IDRPROJ}@cpu
