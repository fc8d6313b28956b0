#!/usr/bin/env bash
# One job. This script runs the command, checks the outputs and records the outcome, with no help from
# the launcher. It can be run by hand: bash SCRIPT [ATTEMPT [PORT [GPUS [SLURM_ID]]]]
# Its own names start with _, so that they replace nothing that the command inherits.
# shellcheck disable=SC2317,SC2329  # functions that only traps call

_id=ranks
_run_dir=/srv/lab/study/runs/s
_launch=2 _first_attempt=2 _digest=b558f1961434184a09a6 _outline=
_limit_s=0 _grace_s=10 _success=exit_and_outputs _traps_usr1=0
_folders=()
_config=()
_outputs=()
_done_parents=''
_awaited_parents=()
_command() {
    export LAUNCHER_MODE_SCRIPT=$_run_dir/scripts/$_id.$_attempt.mode.sh LAUNCHER_SLURM_ID=$_slurm_id
    cat >"$LAUNCHER_MODE_SCRIPT" <<'END_OF_MODE'
#!/usr/bin/env bash
# The processes of a job that has a mode. This file calls itself, with a role as its first argument:
#   job     once, after `setup`: starts the rest, and says which rank failed
#   node    on each node: starts that node's ranks, where mpirun or srun does not
#   rank    around each rank: notes its failure, and leaves none of its processes behind
#   run     after the prefix: becomes the command
#   signal  on each node: passes a signal on to the ranks there
# shellcheck disable=SC2317,SC2329  # functions that only traps and roles call

_kind=ranks _procs=2 _parallel=1
_wanted_nodes=1 _wanted_gpus=0 _cpus=0 _grace_s=10
_is_call=0 _is_python=0 _traps_usr1=0
_python=/srv/lab/venv/bin/python3
_rank_logs=/srv/lab/study/runs/s/logs/ranks.rank
_outputs=()
_mpi_options=()
_prefix=''
_command='exec -- printf %s '\''a b'\'''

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

# Finds the live processes: those in the group, and those that left it but carry the mark.
_find_processes() {
    local file
    _pids=()
    while read -r file; do
        file=${file#/proc/}
        _pids[${file%/*}]=${file#*/}
    done < <(grep -lzsE "^$_marked\$|^[0-9]+ \(.*\) [^Z] [0-9]+ ${_child:-none} " /proc/[0-9]*/{environ,stat})
    ((${#_pids[@]}))
}

_signal() {
    local pid
    [[ ! $_child ]] || kill -s "$1" -- "-$_child"
    for pid in "${!_pids[@]}"; do [[ ${_pids[pid]} == stat ]] || kill -s "$1" "$pid"; done
} 2>/dev/null

_gone_within() {
    local until=$((SECONDS + $1))
    while _find_processes; do
        ((SECONDS < until)) || return 1
        sleep 0.05
    done
}

# A process stuck in a driver, or one that sudo started, may never go.
_kill_processes() {
    for _ in 1 2 3 4 5; do
        _find_processes || return 0
        _signal KILL
        _gone_within 1 && return
    done
}

# Asks the processes to end, then kills them.
_end_processes() {
    _find_processes || return
    _signal TERM
    _signal CONT
    _gone_within "$_grace_s" || _kill_processes
}

# Sets _open_files to those that the processes have open for writing. A link's mode in /proc/PID/fd shows that.
_find_open_files() {
    local pid file
    _open_files=()
    for pid in "${!_pids[@]}"; do
        while read -r file; do
            _open_files+=("$file")
        done < <(find "/proc/$pid/fd" -type l -perm -u=w -printf '%l\n' 2>/dev/null)
    done
}

_was_open() {
    local file
    for file in "${_open_files[@]}"; do [[ $file -ef $1 || $file == "$1"/* ]] && return; done
    return 1
}

# Passes Slurm's warning on to the outermost processes that handle it, as it would kill any other. A shell with an
# EXIT trap handles every signal, SIGVTALRM too, only to die of it. Sets _handlers to how many handle it.
_warn_processes() {
    local pid key value parent=() handles=()
    _find_processes
    for pid in "${!_pids[@]}"; do
        while read -r key value; do
            [[ $key == PPid: ]] && parent[pid]=$value
            [[ $key == SigCgt: ]] || continue
            ((0x$value >> 9 & 1)) || continue
            if ((!(0x$value >> 25 & 1))) || { ((_traps_usr1)) && _is_the_command "$pid"; }; then handles[pid]=1; fi
        done <"/proc/$pid/status"
    done
    for pid in "${!handles[@]}"; do
        value=${parent[pid]}
        while [[ ${parent[value]} && ! ${handles[value]} ]]; do value=${parent[value]}; done
        [[ ${handles[value]} ]] || kill -USR1 "$pid"
    done
    # shellcheck disable=SC2034
    _handlers=${#handles[@]}
} 2>/dev/null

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

END_OF_MODE
    exec "$BASH" -e -o pipefail /dev/fd/9 9<<'END_OF_COMMAND'
unset MASTER_ADDR "${!LAUNCHER_SETUP_@}" # an inherited address is another job's
_names_before=$(compgen -v)

cd -- /srv/lab/study
echo ranks >> ran

# The ranks inherit what was exported. The rest of this shell's state goes with that, so that it is never on disk.
{
    _shell_state=$(
        IFS=$'\n'
        shopt -p || :
        for _name in $(compgen -v); do
            [[ $IFS$_names_before$IFS != *"$IFS$_name$IFS"* ]] || continue
            case $_name in BASH* | FUNCNAME | PIPESTATUS | _ | _name | _names_before) continue ;; esac
            _declared=$(declare -p "$_name")
            [[ $_declared =~ ^declare\ -[a-zA-Z]*x ]] || printf '%s\n' "$_declared"
        done
        declare -f
        trap -p USR1
    )
    _shell_state+=$'\n'"set +e +o pipefail -o ${SHELLOPTS//:/ -o }"
    export -n _shell_state # in case of set -a
    for ((_i = 0; _i * 30000 < ${#_shell_state}; _i++)); do # Linux limits the size of each variable
        export "LAUNCHER_SETUP_$_i=${_shell_state:_i*30000:30000}"
    done
    trap - USR1
} 2>/dev/null
"$BASH" "$LAUNCHER_MODE_SCRIPT" job

END_OF_COMMAND
}

# shellcheck disable=SC2154,SC2218
[[ $_loaded_by != "$$" ]] || _main "$@" # a worker has read the rest already

_say() { printf '[launcher %(%F %T)T] %s\n' -1 "$1"; }
_clock() { _now=${EPOCHREALTIME/,/.}; [[ $_now ]] || printf -v _now '%(%s)T' -1; }
_escape() { _json=${1//\\/\\\\}; _json=${_json//\"/\\\"}; _json=${_json//[[:cntrl:]]/ }; }

# Sets _ticks to the start time of process $1, which with the pid names a process for good, and _cpu_cs to
# the CPU time of its ended children, in hundredths of a second.
_started() {
    local stat='' fields
    { read -r stat <"/proc/$1/stat"; } 2>/dev/null
    # shellcheck disable=SC2206  # numbers, and one letter
    fields=(${stat##*) })
    _ticks=${fields[19]:-0} _cpu_cs=$((fields[13] + fields[14]))
}

# ---------------------------------------------------------------- parents and outputs

# Sets _used to the attempt with which parent $1 succeeded, looking from attempt $2 on.
_succeeded() {
    local line=''
    _used=$2 _ended=0
    while [[ -e $_run_dir/attempts/$1.$((_used + 1)) ]]; do ((_used += 1)); done
    { { read -r line && read -r line; } <"$_run_dir/attempts/$1.$_used"; } 2>/dev/null && _ended=1 &&
        [[ $line == '{"event":"end","outcome":"success",'*'}' ]]
}

_check_parents() {
    _parents=$_done_parents
    while (($#)); do
        # A shared file system can show a parent's record up to a minute late.
        while [[ $_slurm_id && $3 != any ]] && ! _succeeded "$1" "$2" && ((SECONDS < (_ended ? 5 : 60))); do sleep 1; done
        if ! _succeeded "$1" "$2"; then
            [[ $3 == any ]] || { _say "not started: its parent $1 has not succeeded"; exit 1; }
            _used=null
        fi
        _parents+=${_parents:+,}\"$1\":$_used
        shift 3
    done
}

# Prints something that changes whenever anything at or below path $1 is written.
_signature() { find -L "$1" -printf '%p %i %s %T@ %C@\n' 2>/dev/null | cksum; }

# Sets _problem to what is wrong with the outputs, if anything.
_check_outputs() {
    local entries size index=0
    _problem=''
    shopt -s nullglob dotglob
    while (($#)) && [[ ! $_problem ]]; do
        if [[ ! -e $1 ]]; then
            _problem="the output $1 is missing"
        elif [[ -d $1 ]] && entries=("$1"/*) && ((${#entries[@]} < ${2/-/1})); then
            _problem="the output $1 has ${#entries[@]} of ${2/-/1} files"
        elif [[ ! -d $1 ]] && ((${2/-/0})); then
            _problem="the output $1 is not a directory"
        elif _was_open "$1"; then
            _problem="a background process was still writing $1, and was ended; add a wait to the command"
        elif [[ ${_before[index]} && $(_signature "$1") == "${_before[index]}" ]]; then
            [[ $_success != outputs ]] || _problem="the output $1 was not written by this attempt"
            _remark="it left $1 as an earlier attempt had written it"
        fi
        if [[ ! $_problem ]] && (($3)); then
            size=0
            while read -r entries; do ((size += entries)); done < <(find -L "$1" -type f -printf '%s\n')
            ((size >= $3)) || _problem="the output $1 has $size of $3 bytes"
        fi
        ((index += 1))
        shift 3
    done
}

# ---------------------------------------------------------------- processes

# Finds the live processes: those in the group, and those that left it but carry the mark.
_find_processes() {
    local file
    _pids=()
    while read -r file; do
        file=${file#/proc/}
        _pids[${file%/*}]=${file#*/}
    done < <(grep -lzsE "^$_marked\$|^[0-9]+ \(.*\) [^Z] [0-9]+ ${_child:-none} " /proc/[0-9]*/{environ,stat})
    ((${#_pids[@]}))
}

_signal() {
    local pid
    [[ ! $_child ]] || kill -s "$1" -- "-$_child"
    for pid in "${!_pids[@]}"; do [[ ${_pids[pid]} == stat ]] || kill -s "$1" "$pid"; done
} 2>/dev/null

_gone_within() {
    local until=$((SECONDS + $1))
    while _find_processes; do
        ((SECONDS < until)) || return 1
        sleep 0.05
    done
}

# A process stuck in a driver, or one that sudo started, may never go.
_kill_processes() {
    for _ in 1 2 3 4 5; do
        _find_processes || return 0
        _signal KILL
        _gone_within 1 && return
    done
}

# Asks the processes to end, then kills them.
_end_processes() {
    _find_processes || return
    _signal TERM
    _signal CONT
    _gone_within "$_grace_s" || _kill_processes
}

# Sets _open_files to those that the processes have open for writing. A link's mode in /proc/PID/fd shows that.
_find_open_files() {
    local pid file
    _open_files=()
    for pid in "${!_pids[@]}"; do
        while read -r file; do
            _open_files+=("$file")
        done < <(find "/proc/$pid/fd" -type l -perm -u=w -printf '%l\n' 2>/dev/null)
    done
}

_was_open() {
    local file
    for file in "${_open_files[@]}"; do [[ $file -ef $1 || $file == "$1"/* ]] && return; done
    return 1
}

# Passes Slurm's warning on to the outermost processes that handle it, as it would kill any other. A shell with an
# EXIT trap handles every signal, SIGVTALRM too, only to die of it. Sets _handlers to how many handle it.
_warn_processes() {
    local pid key value parent=() handles=()
    _find_processes
    for pid in "${!_pids[@]}"; do
        while read -r key value; do
            [[ $key == PPid: ]] && parent[pid]=$value
            [[ $key == SigCgt: ]] || continue
            ((0x$value >> 9 & 1)) || continue
            if ((!(0x$value >> 25 & 1))) || { ((_traps_usr1)) && _is_the_command "$pid"; }; then handles[pid]=1; fi
        done <"/proc/$pid/status"
    done
    for pid in "${!handles[@]}"; do
        value=${parent[pid]}
        while [[ ${parent[value]} && ! ${handles[value]} ]]; do value=${parent[value]}; done
        [[ ${handles[value]} ]] || kill -USR1 "$pid"
    done
    # shellcheck disable=SC2034
    _handlers=${#handles[@]}
} 2>/dev/null

_is_the_command() { (($1 == _child)); }

_warn() {
    _warn_processes
    _say "the time limit is near; $_handlers of its processes handle SIGUSR1"
}

_stop_listening() {
    trap '' TERM INT HUP ALRM USR1
    [[ ! $_timer ]] || kill -KILL -- "-$_timer" 2>/dev/null
}

# ---------------------------------------------------------------- the record

# Outcome $1, the command's exit code $2, reason $3, and $4 for this script to exit with.
_finish() {
    _escape "$3"
    _clock
    _started "$_self"
    printf '{"event":"end","outcome":"%s","exit_code":%s,"reason":"%s","cpu_cs":%s,"time":%s}\n' \
        "$1" "$2" "$_json" "$_cpu_cs" "$_now" >>"$_record" || exit 1
    if [[ $1 == success ]]; then _say "attempt $_attempt: done${3:+, but $3}"; else _say "attempt $_attempt: $3"; fi
    exit "$4"
}

_interrupt() {
    _stop_listening
    _child=${_child:-$!}
    [[ ! $_child ]] || _end_processes 2>/dev/null
    _finish "$1" null "$2" "$3"
}

_identify_machine() {
    _host='' _boot=''
    { read -r _host </proc/sys/kernel/hostname; read -r _boot </proc/sys/kernel/random/boot_id; } 2>/dev/null
    _escape "${_host:-$HOSTNAME}"
    _started 1
    _host=$_json _boot=${_boot:-$_json}/$_ticks
}

# Creating the record is exclusive, so no attempt ever runs twice.
_begin() {
    local format
    [[ $_loaded_by == "$$" ]] || _identify_machine
    _started "$_self"
    _marked=LAUNCHER_MARK_${_self}_$_ticks=1
    _clock
    if [[ ! $_attempt ]]; then
        for ((_attempt = _first_attempt; ; _attempt++)); do [[ -e $_run_dir/attempts/$_id.$_attempt ]] || break; done
    fi
    _record=$_run_dir/attempts/$_id.$_attempt
    format='{"event":"start","launch":%s,"digest":"%s","outline":"%s","parents":{%s},"host":"%s","boot":"%s",'
    format+='"node":"%s","pid":%s,"pid_start":%s,"gpus":"%s","port":%s,"slurm_id":"%s","allocation":"%s","user":%s,"time":%s}\n'
    set -C
    # shellcheck disable=SC2059  # the format is the two lines above
    printf "$format" "$_launch" "$_digest" "$_outline" "$_parents" "$_host" "$_boot" \
        "${SLURMD_NODENAME//[^[:alnum:]._-]/}" "$_self" "$_ticks" "$_gpus" "$_port" "$_slurm_id" "${SLURM_JOB_ID//[^0-9]/}" "$UID" "$_now" >"$_record" || exit 1
    set +C
    trap '_interrupt cancelled cancelled 143' TERM INT HUP
    trap '_interrupt timeout "timeout: it reached its time limit after $((SECONDS - _began)) s" 124' ALRM
    _began=$SECONDS
    _say "attempt $_attempt starts on $_host${CUDA_VISIBLE_DEVICES:+ with GPU $CUDA_VISIBLE_DEVICES}${_slurm_id:+, Slurm job $_slurm_id}"
}

_choose_port() {
    _port=${SLURM_JOB_ID:+$((20000 + ${SLURM_JOB_ID//[^0-9]/} % 12000))} # so jobs that start together differ
    while [[ ! $_port ]] || grep -qs ":$(printf %04X "$_port") " /proc/net/tcp{,6}; do
        _port=$((20000 + RANDOM % 12000))
    done
}

# ---------------------------------------------------------------- the job

_prepare() {
    for _folder in "${_folders[@]}"; do
        [[ -d $_folder ]] || mkdir -p -- "$_folder" || _finish failed null "cannot make the directory $_folder" 1
    done
    if ((${#_config[@]})); then
        printf %s "${_config[1]}" >"${_config[0]}" || _finish failed null "cannot write ${_config[0]}" 1
    fi
    _before=()
    for ((_i = 0; _i < ${#_outputs[@]}; _i += 3)); do
        if [[ -e ${_outputs[_i]} ]] && [[ $_success == outputs || $_attempt != 1 ]]; then
            _before[_i / 3]=$(_signature "${_outputs[_i]}")
        fi
    done
}

# Sets _code to its exit code.
_run_command() {
    set -m # a process group of their own for the command and for the timer
    (
        export LAUNCHER_JOB_ID=$_id LAUNCHER_ATTEMPT=$_attempt LAUNCHER_PORT=$_port "${_marked?}"
        _command
    ) &
    _child=$!
    if ((_limit_s)); then
        (
            export "${_marked?}"
            _ours=$_ticks
            sleep "$_limit_s" && _started "$_self" && [[ $_ticks == "$_ours" ]] && kill -ALRM "$_self"
        ) &
        _timer=$!
        disown "$_timer"
    fi
    set +m

    if [[ $_slurm_id ]]; then
        trap '_warn; _again=1' USR1
        trap '_woken=1 _again=1' CONT
    fi
    _again=1
    while [[ $_again ]]; do # a trap ends a wait early
        _again=''
        wait "$_child" 2>/dev/null
        _code=$?
    done
    # Slurm ends a job with SIGCONT and SIGTERM to each process, and the command may have had them first.
    [[ $_woken ]] && sleep 1
    _stop_listening
}

_judge() {
    # What the command left running would go on writing, or hold a GPU. A `tee` gets a moment to finish.
    _open_files=() _remark=''
    if { [[ $_code != 0 || $_gpus ]] || kill -0 -- "-$_child" 2>/dev/null; } && ! _gone_within 2; then
        _find_open_files
        _remark="processes that it left running were ended"
        _end_processes
    fi

    if ((_code)) && [[ $_success != outputs ]]; then
        _problem="exit code $_code"
        ((_code > 128)) && _name=$(kill -l "$_code" 2>/dev/null) && [[ $_name ]] && _problem+=" (SIG$_name)"
        ((_code == 127)) && _problem+=" (command not found)"
        _finish failed "$_code" "$_problem" "$_code"
    fi
    _check_outputs "${_outputs[@]}"
    [[ ! $_problem ]] || _finish failed "$_code" "exit code $_code, but $_problem" 1
    _finish success "$_code" "$_remark" 0
}

_main() {
    set +euC
    _attempt=${1:-} _port=${2:-} _gpus=${3:-} _slurm_id=${4:-} _self=$BASHPID _child='' _timer='' _woken=''
    if [[ $_slurm_id ]]; then
        _limit_s=0 # the batch script keeps the time
        trap : USR1
    fi
    _log=$_run_dir/logs/$_id.log
    [[ -t 2 ]] && printf 'The output goes to %s\n' "$_log" >&2
    exec >>"$_log" 2>&1 </dev/null || exit 1

    # Slurm requeues a job whose node failed, even if that happened just after its work was done.
    [[ $_slurm_id ]] && _succeeded "$_id" "$_first_attempt" && exit 0
    _check_parents "${_awaited_parents[@]}"
    [[ $_port ]] || _choose_port
    _begin
    _prepare
    _run_command
    _judge
}

[[ $1 == --load ]] || _main "$@"
