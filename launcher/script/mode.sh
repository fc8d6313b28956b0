#!/usr/bin/env bash
# The processes of a job that has a mode. This file calls itself, with a role as its first argument:
#   job     once, after `setup`: starts the rest, and says which rank failed
#   node    on each node: starts that node's ranks, where mpirun or srun does not
#   rank    around each rank: notes its failure, and leaves none of its processes behind
#   run     after the prefix: becomes the command
#   signal  on each node: passes a signal on to the ranks there
# shellcheck disable=SC2317,SC2329  # functions that only traps and roles call

# >>> this job
_kind=ranks _procs=0 _parallel=1 # 0 processes: one for each GPU
_wanted_nodes=1 _wanted_gpus=0 _cpus=0 _grace_s=10
_is_call=0 _is_python=0 _traps_usr1=0
_python=python3 # the launcher's
_rank_logs=/run-directory/logs/example.rank
_outputs=()
_mpi_options=()
_prefix=''
_command=:
# <<< this job

set +euC +o pipefail
_self=$0 _notes=${0%.sh}.notes # "warned", and for each rank that failed: its number, exit code and node
_gpu_variable=${LAUNCHER_GPU_VARIABLE:-CUDA_VISIBLE_DEVICES}

_say() { printf '[launcher %(%F %T)T] %s\n' -1 "$1"; }
_fail() { _say "$1"; exit "${2:-1}"; }

# Sets _code to the exit code of child $1. A trap ends a wait early.
_await() {
    _again=1
    while [[ $_again ]]; do
        _again=''
        wait "$1" 2>/dev/null
        _code=$?
    done
}

# ---------------------------------------------------------------- nodes
# Only these three know how the job's nodes are found and reached.

# Sets _scheduler (empty if there is none), _nodes, the first node's _address, a _tag that no other job has, and
# _one_host if several nodes are all this machine.
_find_nodes() {
    local about
    _scheduler='' _nodes=1 _address=127.0.0.1 _tag=$$-$RANDOM _one_host=''
    # A local launcher may run inside an allocation, which is then not this job's.
    if [[ $LAUNCHER_SLURM_ID ]] || { ((_wanted_nodes > 1)) && [[ $SLURM_JOB_ID ]]; }; then
        _scheduler=slurm _nodes=${SLURM_JOB_NUM_NODES:-1} _tag=$SLURM_JOB_ID-$LAUNCHER_PORT
        [[ ! $LAUNCHER_SLURM_ID ]] || _tag=$SLURM_JOB_ID
        export SLURM_EXPORT_ENV=ALL # for mpirun's srun too
    elif ((_wanted_nodes > 1)); then
        _fail "this job needs $_wanted_nodes nodes, and there is no allocation"
    fi
    if ((_nodes > 1)); then
        # A node's name in Slurm need not be one that resolves.
        about=$(scontrol show node "$SLURM_JOB_NODELIST" 2>/dev/null) _address=$HOSTNAME
        [[ $about =~ NodeAddr=([^[:space:]]+) ]] && _address=${BASH_REMATCH[1]}
        [[ $(grep -cF "NodeAddr=$_address " <<<"$about") != "$_nodes" ]] || _one_host=1
    fi
}

# Sets _node and _node_name, in a process that _on_nodes or mpirun started.
_this_node() {
    _node=0 _node_name=${SLURMD_NODENAME:-$HOSTNAME}
    ((_nodes == 1)) || _node=$SLURM_NODEID
}

# Becomes $1 copies of this script on each node, with the other arguments. If one fails, the rest are ended.
_on_nodes() {
    local each=$1 options=()
    shift
    ((_remote)) || exec "$BASH" "$_self" "$@"
    # In Slurm 22.05 and 23.02, srun does not inherit the job's CPU count.
    [[ ! $SLURM_CPUS_PER_TASK ]] || options+=(--cpus-per-task="$SLURM_CPUS_PER_TASK")
    # Beside the ranks, which hold all of the memory. Even with --overlap, a step that asks for some is refused.
    [[ $1 != signal ]] || options+=(--overlap --mem=0 --immediate=20)
    exec srun --nodes="$_nodes" --ntasks=$((_nodes * each)) --ntasks-per-node="$each" --distribution=block \
        --kill-on-bad-exit=1 --wait=0 --export=ALL "${options[@]}" "$BASH" "$_self" "$@"
}

# ---------------------------------------------------------------- GPUs

# Sets _gpus to the job's GPUs on this node.
_list_gpus() {
    local i
    IFS=', ' read -ra _gpus <<<"${!_gpu_variable}"
    [[ ${_gpus[0]} != @(-1|NoDevFiles) ]] || _gpus=()
    # A cluster that hands out whole nodes may not set the variable.
    [[ ${!_gpu_variable+set} || ! $_scheduler ]] || for ((i = 0; i < _wanted_gpus; i++)); do _gpus+=("$i"); done
}

# Sets _share to the positions among _gpus that are local rank $1's.
_divide_gpus() {
    local i count=${#_gpus[@]}
    _share=''
    ((count)) || return
    ((count >= _procs)) || { _share=$(($1 % count)); return; }
    for ((i = $1 * count / _procs; i < ($1 + 1) * count / _procs; i++)); do _share+=${_share:+,}$i; done
}

# Exports the GPUs at positions $1, which wrap around. A GPU of the job may also be named by its UUID.
_take_gpus() {
    local word words taken=''
    IFS=', ' read -ra words <<<"$1"
    for word in "${words[@]}"; do
        [[ ${#_gpus[@]} != 0 && $word != -1 ]] || break
        if [[ $word =~ ^[0-9]{1,9}$ ]]; then
            word=${_gpus[10#$word % ${#_gpus[@]}]}
        elif [[ " ${_gpus[*]} " != *" $word "* ]]; then
            _fail "the prefix sets $_gpu_variable to \"$word\", which is not a position among the job's GPUs"
        fi
        [[ ,$taken, == *,"$word",* ]] || taken+=${taken:+,}$word
    done
    export "$_gpu_variable=$taken"
}

# ---------------------------------------------------------------- a rank's processes

# shellcheck source=launcher/script/processes.sh
source processes.sh

_is_the_command() { grep -qzx launcher-rank "/proc/$1/cmdline"; }

_writes_output() {
    _find_open_files
    for _output in "${_outputs[@]}"; do _was_open "$_output" && return; done
    return 1
}

# ---------------------------------------------------------------- starting the ranks

_start_mpirun() {
    local name options=(-np $((_nodes * _procs)) --map-by "ppr:$_procs:node" --oversubscribe)
    type mpirun &>/dev/null || _fail "mpirun is not on the PATH. Load Open MPI in the stage's setup." 127
    ((EUID)) || options+=(--allow-run-as-root)
    # Defaults that `mca` can replace. Every mpirun binds from core 0 up, so jobs on one machine would share cores.
    export OMPI_MCA_hwloc_base_binding_policy=${OMPI_MCA_hwloc_base_binding_policy-none}
    if [[ $_one_host ]]; then # shared memory is named after the host, so the nodes would overwrite each other's
        export OMPI_MCA_btl=${OMPI_MCA_btl-self,tcp} OMPI_MCA_btl_tcp_if_include=${OMPI_MCA_btl_tcp_if_include-lo}
    fi
    if ((_remote)); then
        # Its daemon is one task, which must have all of the node's cores.
        [[ ! $SLURM_CPUS_PER_TASK ]] || export SRUN_CPUS_PER_TASK=$((SLURM_CPUS_PER_TASK * _procs))
        for name in $(compgen -e); do
            case $name in
            SLURM* | SRUN_* | OMPI_* | PMIX_* | HOSTNAME | _ | *_VISIBLE_DEVICES | GPU_DEVICE_ORDINAL | "$_gpu_variable") ;;
            *) options+=(-x "$name") ;;
            esac
        done
    else
        export OMPI_MCA_ras=^slurm OMPI_MCA_plm=^slurm
    fi
    exec mpirun "${options[@]}" "${_mpi_options[@]}" "$BASH" "$_self" rank
}

_start_torchrun() {
    local found python torchrun=()
    if found=$(type -P torchrun); then
        torchrun=("$found") python=${found%/*}/python3
        [[ -x $python ]] || python=python3
    else
        for python in python python3 "$_python"; do
            "$python" -c 'import importlib.util as u; exit(not u.find_spec("torch"))' 2>/dev/null &&
                torchrun=("$python" -m torch.distributed.run) && break
        done
    fi
    ((${#torchrun[@]})) || _fail "torchrun is not on the PATH. Activate its environment in the stage's setup." 127
    export LAUNCHER_TORCH_PYTHON=${PYTHON_EXEC:-$python}
    # Every release takes the options with underscores.
    exec "${torchrun[@]}" --nnodes="$_nodes" --node_rank="$_node" --nproc_per_node="$_procs" \
        --master_addr="$MASTER_ADDR" --master_port="$MASTER_PORT" --no_python "$BASH" "$_self" rank
}

_start_ranks() {
    local i pid result=0
    _running=() _stopped=''
    trap '_stopped=1 _again=1; for pid in "${_running[@]}"; do kill -TERM -- "-$pid"; done 2>/dev/null' TERM USR2
    for ((i = 0; i < _procs; i++)); do
        [[ ! $_stopped ]] || break
        set -m
        (
            trap : TERM
            "$BASH" "$_self" rank $((_node * _procs + i)) "$i" || { set -- $?; kill -USR2 $$; exit "$1"; }
        ) &
        _running[i]=$!
        set +m
        [[ ! $_stopped ]] || kill -TERM -- "-$!"
        ((_parallel)) && continue
        _await $!
        unset '_running[i]'
        ((result = result ? result : _code))
    done
    for i in "${!_running[@]}"; do
        _await "${_running[i]}"
        unset '_running[i]'
        ((result = result ? result : _code))
    done
    exit $((result ? result : ${_stopped:-0}))
}

# ---------------------------------------------------------------- becoming a rank

# Exports the rank's numbers, which are $1 and $2 unless torchrun, mpirun or srun started it.
_number_rank() {
    if (($#)) && [[ $_kind == srun ]]; then
        export SLURM_PROCID=$1 SLURM_LOCALID=$2 SLURM_NODEID=0 SLURM_NNODES=1 SLURM_JOB_NUM_NODES=1
        export SLURM_NTASKS=$_procs SLURM_NPROCS=$_procs SLURM_NTASKS_PER_NODE=$_procs SLURM_TASKS_PER_NODE=$_procs
        ((!_cpus)) || export SLURM_CPUS_PER_TASK=$_cpus
    fi
    case $_kind in
    torchrun) set -- "${RANK-}" "${LOCAL_RANK-}" ;;
    mpi) set -- "$OMPI_COMM_WORLD_RANK" "$OMPI_COMM_WORLD_LOCAL_RANK" ;;
    srun) set -- "$SLURM_PROCID" "$SLURM_LOCALID" ;;
    esac
    export PROC_RANK=$1 PROC_LOCAL_RANK=$2 PROC_NUM=$((_nodes * _procs))
}

# Sets _state to what `setup` left in its shell.
_read_state() {
    local i name
    _state=''
    for ((i = 0; ; i++)); do
        name=LAUNCHER_SETUP_$i
        [[ ${!name} ]] || break
        _state+=${!name}
    done
}

_start_rank() {
    local given=''
    export "${_marked?}"
    [[ $_kind == ranks ]] || _become_command
    _list_gpus
    _divide_gpus "$PROC_LOCAL_RANK"
    [[ ! ${!_gpu_variable+set} && ! $_share ]] || _take_gpus "$_share"
    [[ $_prefix ]] || _become_command

    _prefix=${_prefix//'{proc_rank}'/$PROC_RANK}
    _prefix=${_prefix//'{proc_num}'/$PROC_NUM}
    _prefix=${_prefix//'{local_rank}'/$PROC_LOCAL_RANK}
    # A prefix that names the variable works in positions throughout. Any other may still call a script that sets it.
    if [[ $_prefix == *"$_gpu_variable"* ]]; then export "$_gpu_variable=$_share"; else given=${!_gpu_variable-unset}; fi
    set -- "$BASH" "$_self" run "$_gpu_variable" "$given" "$_share" "${_gpus[@]}"
    _read_state
    set -e -o pipefail
    eval "$_state"$'\n'"$_prefix \"\$@\""
}

_become_command() {
    local text
    ((!_is_call)) || export LAUNCHER_CALL_RANK=$PROC_RANK
    _read_state
    ((!_is_python)) || _state+=$'\n'"_python=$(printf %q "$LAUNCHER_TORCH_PYTHON")"
    unset "${!LAUNCHER_SETUP_@}" LAUNCHER_TORCH_PYTHON LAUNCHER_RANKS LAUNCHER_MODE_SCRIPT LAUNCHER_SLURM_ID
    # On one line, so that bash's messages have the line numbers of the command.
    printf -v _state 'eval %q; ' "$_state"
    exec {text}<<<"$_state$_command"
    exec -a launcher-rank "$BASH" -e -o pipefail "/dev/fd/$text"
}

# ---------------------------------------------------------------- roles

_role_job() {
    local starter rank='' code node
    _find_nodes
    _list_gpus
    if ((!_procs)); then
        _procs=$((_wanted_gpus ? ${#_gpus[@]} : 1))
        [[ ! $_scheduler ]] || _procs=$_wanted_gpus
        ((_procs > 0)) || _procs=1
    fi
    _remote=0
    [[ $_nodes == 1 && $_kind/$_scheduler != srun/slurm ]] || _remote=1
    export LAUNCHER_RANKS="$_tag $_nodes $_procs $_remote $_scheduler"
    export MASTER_ADDR=${MASTER_ADDR:-$_address} MASTER_PORT=$LAUNCHER_PORT
    : >"$_notes" || exit 1
    if ((_remote)); then
        # The job's script must not signal the first node's share behind the back of srun or mpirun.
        unset "${!LAUNCHER_MARK_@}"
        # An attempt whose script was killed may have left its ranks in this allocation.
        ((LAUNCHER_ATTEMPT == 1)) || (_on_nodes 1 signal KILL)
    fi

    trap '_stopped=1 _again=1' TERM
    trap '_again=1; echo warned >>"$_notes"; (_on_nodes 1 signal USR1) &' USR1
    (
        trap - INT QUIT # which bash ignores in the background
        [[ $_kind != mpi ]] || _start_mpirun
        [[ $_kind/$_remote != srun/1 ]] || _on_nodes "$_procs" rank
        _on_nodes 1 node
    ) &
    starter=$!
    _await "$starter"
    trap : USR1

    # torchrun and srun exit with a code of their own, and the first rank to fail is the cause.
    read -r rank code node < <(grep -v '^warned' "$_notes")
    rm -f -- "$_self" "$_notes"
    [[ ! $_stopped ]] || exit 143
    [[ $rank && ($_code != 0 || $code == 85) ]] || exit "$_code"
    ((_nodes > 1)) || node=''
    if [[ $_kind == ranks ]]; then
        _say "the end of $_rank_logs$rank.log:"
        printf '%s\n' "$(tail -n 20 -- "$_rank_logs$rank.log" | tail -c 20000)"
    fi
    _fail "rank $rank failed with exit code $code${node:+ on $node}" "$code"
}

_role_node() {
    [[ $_kind != torchrun ]] || _start_torchrun
    _start_ranks
}

_role_signal() {
    _marked="LAUNCHER_RANK_MARK=$_tag/$_node_name/[0-9]+"
    if [[ $1 == USR1 ]]; then _warn_processes; else _kill_processes; fi
    exit 0
}

_role_rank() {
    local keeper
    _number_rank "$@"
    if [[ $_kind == ranks ]]; then
        exec >>"$_rank_logs$PROC_RANK.log" 2>&1 || exit 1
        _say "attempt $LAUNCHER_ATTEMPT: rank $PROC_RANK of $PROC_NUM starts on $_node_name"
    fi
    _marked=LAUNCHER_RANK_MARK=$_tag/$_node_name/$$
    trap '_stopped=1' TERM INT HUP
    trap '_again=1' USR1
    set -m
    (_start_rank) </dev/null &
    _child=$!
    set +m
    # srun and mpirun end a rank with SIGKILL, and without cgroups they miss what it detached. So a process outside
    # their sight waits for this one to go.
    exec {keeper}> >(
        trap '' TERM INT HUP USR1
        set -m
        { read -r _ || _kill_processes; } <&0 &>/dev/null &
    )
    [[ $_stopped ]] || _await "$_child"
    if [[ $_stopped ]]; then
        _code=143
    elif ((!_code)) && ! _gone_within 2; then # a `tee` gets a moment to finish
        _say "rank $PROC_RANK left processes running, which are ended"
        _writes_output && _code=1 && _say "one was still writing $_output; add a wait to the command"
    fi
    [[ $_code == 0 || $_stopped ]] || echo "$PROC_RANK $_code $_node_name" >>"$_notes"
    _end_processes 2>/dev/null
    trap '' PIPE
    echo 2>/dev/null 1>&"$keeper"
    # A function that has saved its checkpoint must not cut short the others'.
    ((_is_call && _parallel && _code == 85)) && grep -q '^warned' "$_notes" && exit 0
    exit "$_code"
}

# The arguments are the GPU variable, its value before, the rank's share, and the job's GPUs.
_role_run() {
    _gpu_variable=$1 _gpus=("${@:4}")
    [[ $2 && ${!_gpu_variable-unset} == "$2" ]] || _take_gpus "${!_gpu_variable-$3}"
    _become_command
}

_role=$1 _child='' _stopped=''
shift
if [[ $_role != job ]]; then
    read -r _tag _nodes _procs _remote _scheduler <<<"$LAUNCHER_RANKS"
    _this_node
fi
"_role_$_role" "$@"
