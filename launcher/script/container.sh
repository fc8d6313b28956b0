#!/usr/bin/env bash
# Runs the job's command in a container or, given arguments, that script. It is itself on the host, after `setup`.
# What is to run goes in on stdin, with its variables, so that no value is in a command line or kept by the runtime.
# shellcheck disable=SC2317,SC2329  # functions that only traps and the keeper call

# >>> this job
_runtime=apptainer _image=/image.sif
_wanted_gpus=0 _grace_s=10 # -1 GPUs: all
_home=/run-directory/jobs/example/home
_options=() # the user's, for the runtime
_mounts=()  # the user's. For each: source, target, "ro" or "rw"
_writes=()  # paths that the job needs at the same place inside, outer ones first
_reads=()
_outputs=()
_passed=() # patterns of the variables that go in
_fixed=()  # NAME=value, for inside alone
_login=()  # registry, user, and the variable that holds the password
_command=:
_inside=() # the lines of inside.sh
# <<< this job

set +aeuxC +o pipefail
_name=launcher-${LAUNCHER_JOB_ID//[^a-zA-Z0-9_.-]/-}-$LAUNCHER_ATTEMPT-$$-$RANDOM
_secrets=${XDG_RUNTIME_DIR:-/tmp}/$_name
[[ -w ${_secrets%/*} ]] || _secrets=/tmp/$_name

_say() { printf '[launcher %(%F %T)T] %s\n' -1 "$1"; }
_fail() { _say "$1"; exit "${2:-1}"; }

# Whether the user's options have one of these.
_chose() {
    local option name
    for option in "${_options[@]}"; do
        for name; do [[ ${option%%=*} == "$name" ]] && return; done
    done
    return 1
}

# ---------------------------------------------------------------- mounts

declare -A _source=() _access=() # by target

# Makes path $1 lead inside where it leads here, to $3. $2 is "rw" if a read-only mount above it will not do.
_expose() {
    local path=$1 real=${3-} above=$1 rest part link
    [[ -e ${real:-$path} ]] && ((${#FUNCNAME[@]} < 40)) || return
    while [[ $above && ! ${_source[$above]} ]]; do above=${above%/*}; done
    if [[ $above ]]; then
        [[ $above != "$path" ]] || return
        # Inside, a link in a mounted directory would lead nowhere.
        rest=${path#"$above"/}/ link=$above
        while [[ $rest && ${_source[$above]} -ef $above ]]; do
            part=${rest%%/*} rest=${rest#*/}
            if [[ -L $link/$part ]]; then
                part=$(readlink -- "$link/$part")
                [[ $part == /* ]] || part=$link/$part
                _expose "$(realpath -ms -- "$part/$rest")" "$2" "${real:-$path}"
                return
            fi
            link+=/$part
        done
        [[ ${_source[$above]} -ef $above && $2/${_access[$above]} != rw/ro ]] && return
    fi
    [[ $path != / ]] || _fail "/ cannot be mounted in a container. Keep the job's root and outputs in a directory."
    _source[$path]=$(realpath -- "${real:-$path}") _access[$path]=rw
}

_choose_mounts() {
    local path spec
    while (($#)); do
        [[ -e $1 ]] || _fail "container.mounts has $1, which does not exist on $HOSTNAME"
        _source[$2]=$1 _access[$2]=$3
        shift 3
    done
    for path in "${_writes[@]}"; do _expose "$path" rw; done
    # MPI's ranks find their daemon and each other through these.
    for path in "$PMIX_SERVER_TMPDIR" "${OMPI_MCA_orte_top_session_dir-}"; do [[ ! $path ]] || _expose "$path" rw; done
    for path in "$PWD" "${_reads[@]}"; do _expose "$path" ro; done
    # All three runtimes read this option as a line of CSV.
    while IFS= read -rd '' path; do
        spec="type=bind,\"source=${_source[$path]//\"/\"\"}\",\"destination=${path//\"/\"\"}\""
        [[ ${_access[$path]} == rw ]] || spec+=,readonly
        _start+=(--mount "$spec")
    done < <(printf '%s\0' "${!_source[@]}" | LC_ALL=C sort -z)
}

# ---------------------------------------------------------------- GPUs

_joined() { local IFS=,; printf %s "$*"; }

# Slurm's cgroups number a job's GPUs from 0, but the runtime goes by the numbers of the whole machine.
_name_gpus_for_machine() {
    local i index uuid uuids=() given
    [[ $SLURM_JOB_ID && ${_gpus[0]} == [0-9]* ]] || return
    while IFS=', ' read -r index uuid; do
        [[ $index == +([0-9]) && $uuid == GPU-* ]] && uuids[index]=$uuid
    done < <(nvidia-smi --query-gpu=index,uuid --format=csv,noheader 2>/dev/null)
    IFS=, read -ra given <<<"${SLURM_STEP_GPUS:-$SLURM_JOB_GPUS}"
    if ((${#uuids[@]} == 0 && ${#given[@]} == ${#_gpus[@]})); then
        _gpus=("${given[@]}")
        return
    fi
    for i in "${!_gpus[@]}"; do
        uuid=${uuids[_gpus[i]]}
        [[ $uuid ]] || _fail "cannot tell which card GPU ${_gpus[i]} of this allocation is. Put nvidia-smi on the PATH."
        _gpus[i]=$uuid
    done
}

# Sets _visible to what the GPU variable holds inside.
_choose_gpus() {
    local i device
    _variable=${LAUNCHER_GPU_VARIABLE:-CUDA_VISIBLE_DEVICES}
    IFS=', ' read -ra _gpus <<<"${!_variable}"
    [[ $_wanted_gpus != 0 && ${_gpus[0]} != @(-1|NoDevFiles) ]] || _gpus=()
    # A cluster that hands out whole nodes may not set the variable.
    [[ ${!_variable+set} ]] || for ((i = 0; i < _wanted_gpus; i++)); do _gpus+=("$i"); done
    _visible=$(_joined "${_gpus[@]}")
    [[ $_visible || $_variable == CUDA_VISIBLE_DEVICES ]] || _visible=-1 # to some versions of ROCm, empty means all

    case $_runtime/$_variable/${#_gpus[@]} in
    apptainer/*/0) return ;;
    # Apptainer shares the host's /dev and the job's cgroup, so the numbers hold inside.
    apptainer/CUDA*) _start+=(--nv); return ;;
    apptainer/*) _start+=(--rocm); return ;;
    docker/CUDA*/[1-9]*) ;;
    *) _start+=(--env NVIDIA_VISIBLE_DEVICES=void) ;; # NVIDIA's images ask for all
    esac
    ((${#_gpus[@]})) || return
    if [[ $_variable != CUDA* ]]; then
        # ROCm counts the cards that it can open. With the same ones inside, the numbers hold, also under cgroups.
        _start+=(--device /dev/kfd)
        for device in /dev/dri/renderD*; do { : <"$device"; } 2>/dev/null && _start+=(--device "$device"); done
        return
    fi
    _name_gpus_for_machine
    if [[ $_runtime == docker ]]; then
        _start+=(--gpus "\"device=$(_joined "${_gpus[@]}")\"")
    else
        for device in "${_gpus[@]}"; do _start+=(--device "nvidia.com/gpu=$device"); done
    fi
    # A privileged container has every card of the machine, and any other only its own, from 0.
    if _chose --privileged; then _visible=$(_joined "${_gpus[@]}"); else _visible=$(_joined "${!_gpus[@]}"); fi
}

# ---------------------------------------------------------------- the runtime

_choose_user() {
    local group
    _chose --user -u --userns && return
    if [[ $_runtime == podman ]]; then
        _start+=(--user "$EUID:$(id -g)")
        ((!EUID)) || _start+=(--userns=keep-id --group-add keep-groups)
    elif [[ $(docker info --format '{{.SecurityOptions}}' 2>/dev/null) == *rootless* ]]; then
        _start+=(--user 0:0) # which is the user, outside
    else
        _start+=(--user "$EUID:$(id -g)")
        for group in $(id -G); do _start+=(--group-add "$group"); done
    fi
}

_choose_options() {
    local name
    if [[ $_runtime == apptainer ]]; then
        _start=(exec --cleanenv --no-home --pwd "$PWD")
        ((EUID)) || _chose --keep-privs --add-caps || _start+=(--no-privs)
    else
        _start=(run --rm --interactive --name "$_name" --workdir "$PWD" --entrypoint bash --security-opt label=disable)
        _chose --network --net || _start+=(--network host)
        _chose --ipc --shm-size || _start+=(--ipc host)
        _choose_user
    fi
    # By these, the scripts on the host know the processes inside.
    _start+=(--env "LAUNCHER_CONTAINER=$_name")
    for name in "${!LAUNCHER_MARK_@}"; do _start+=(--env "$name=1"); done
    _choose_gpus
    _choose_mounts "${_mounts[@]}"
    _start+=("${_options[@]}")
    [[ $_runtime/$_image != podman//* ]] || _start+=(--rootfs)
    _start+=("$_image")
    [[ $_runtime != apptainer ]] || _start+=(bash)
    _start+=(-s)
}

# A login writes the password to a file, so that is one of this attempt's own, and lasts only for the pull.
_pull() (
    local file=()
    "$_runtime" image inspect "$_image" &>/dev/null && exit
    mkdir -m 700 -- "$_secrets" || exit
    if [[ $_runtime == docker ]]; then
        DOCKER_HOST=${DOCKER_HOST:-$(docker context inspect --format '{{.Endpoints.docker.Host}}' 2>/dev/null)}
        export DOCKER_HOST DOCKER_CONFIG=$_secrets
        unset DOCKER_CONTEXT
        # With no entry at all, Docker would look for the user's key ring.
        echo '{"auths": {"none.invalid": {}}}' >"$_secrets/config.json"
    else
        file=(--authfile "$_secrets/auth.json")
    fi
    printf %s "$_password" | "$_runtime" login "${file[@]}" --username "${_login[1]}" --password-stdin "${_login[0]}" &&
        "$_runtime" pull "${file[@]}" "$_image"
)

# Prints the script that bash reads inside.
_payload() {
    local name pattern
    [[ ! ${_source[${HOME:-/}]} ]] || _home=$HOME
    printf 'export %q\n' "HOME=$_home" "USER=${USER:-$(id -un)}" "LOGNAME=${USER:-$(id -un)}"
    for name in $(compgen -e); do
        # What `setup` left in its shell is the host's.
        [[ $name != @(LAUNCHER_SETUP_*|LAUNCHER_CONTAINER|SLURM_JWT) ]] || continue
        for pattern in "${_passed[@]}"; do
            # shellcheck disable=SC2053  # it is a pattern
            [[ $name == $pattern ]] && printf 'export %q\n' "$name=${!name}" && break
        done
    done
    printf 'export %q\n' "${_fixed[@]}" "$_variable=$_visible" "LAUNCHER_CONTAINED=${1-}"
    umask -p
    declare -p _outputs _command
    (($# == 0)) || printf 'set -- %s\n' "$(printf '%q ' "$@")"
    printf '%s\n' "${_inside[@]}"
}

# ---------------------------------------------------------------- ending it

# Whether process $1 is alive, and started at tick $2.
_is_alive() {
    local stat='' fields
    { read -r stat <"/proc/$1/stat"; } 2>/dev/null
    read -ra fields <<<"${stat##*) }"
    [[ ${fields[0]} != Z && ${fields[19]} == "$2" ]]
}

_remove() {
    local file
    while read -r file; do
        file=${file#/proc/}
        kill -KILL "${file%/*}"
    done < <(grep -lzsxF "LAUNCHER_CONTAINER=$_name" /proc/[0-9]*/environ)
    case $_runtime in
    docker) docker rm --force "$_name" ;;
    podman) podman rm --force --time 0 "$_name" ;;
    esac
    rm -rf -- "$_secrets"
} &>/dev/null

# Removes the container if this script goes without a word, or one of the job scripts $@ (as PID_TICK) does.
_keep() {
    local script
    trap '' TERM INT HUP USR1
    while read -rt 1 _ && exit; (($? > 128)); do
        for script; do _is_alive "${script%_*}" "${script#*_}" || break 2; done
    done
    _remove
}

# A daemon's container outlives a SIGKILL of all that the job started. So the keeper is outside the job's session,
# is nobody's child, and has none of its marks.
_start_keeper() {
    local mark scripts=()
    for mark in "${!LAUNCHER_MARK_@}"; do
        mark=${mark#LAUNCHER_MARK_}
        _is_alive "${mark%_*}" "${mark#*_}" && scripts+=("$mark")
    done
    exec {_keeper}> >(
        unset "${!LAUNCHER_MARK_@}" LAUNCHER_RANK_MARK
        setsid "$BASH" -c "$(declare -p _runtime _name _secrets; declare -f _is_alive _remove _keep); _keep \"\$@\"" \
            launcher-keeper "${scripts[@]}" <&0 &>/dev/null &
    )
}

# ---------------------------------------------------------------- the container

if ((${#_login[@]})); then
    _password=${!_login[2]}
    unset "${_login[2]}"
    [[ $_password ]] || _fail "${_login[2]} is not set on $HOSTNAME. Export the registry's password under that name."
fi
type -P "$_runtime" >/dev/null || _fail "$_runtime is not on the PATH of $HOSTNAME. Load it in the stage's setup." 127
[[ $_image != /* || -e $_image ]] || _fail "the image $_image does not exist on $HOSTNAME"
mkdir -p -- "$_home" || exit 1
_choose_options
_start_keeper

_stopped='' _code=0
trap '_stopped=1' TERM INT HUP
if [[ $_password && $_runtime != apptainer ]]; then
    _pull {_keeper}>&-
    _code=$?
    rm -rf -- "$_secrets"
    ((!_code)) || _fail "cannot get $_image from ${_login[0]} as ${_login[1]}" "$_code"
fi
[[ ! $_stopped ]] || exit 143
(
    trap - INT QUIT # which bash ignores in the background
    exec {_keeper}>&-
    exec < <(_payload "$@")
    [[ $_runtime/${_password:+login} != apptainer/login ]] ||
        export APPTAINER_DOCKER_USERNAME=${_login[1]} APPTAINER_DOCKER_PASSWORD=$_password
    LAUNCHER_CONTAINER=$_name exec "$_runtime" "${_start[@]}"
) &
_client=$!
[[ $_stopped ]] || wait "$_client"
_code=$?
if [[ $_stopped ]]; then
    # The client had the signal too, and passes it on. The container must be gone before this script is killed.
    for ((_i = 10; _i < _grace_s * 10; _i++)); do
        kill -0 "$_client" 2>/dev/null || break
        sleep 0.1
    done
    _code=143
fi
# A client that fails may only have lost its daemon. What Apptainer leaves, the job's script ends.
[[ $_code == 0 || $_runtime == apptainer ]] || _remove
trap '' PIPE
echo 2>/dev/null 1>&"$_keeper"
exit "$_code"
