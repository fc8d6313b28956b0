#!/usr/bin/env bash
# What a host has, and what it shares with the launcher's machine.
# shellcheck disable=SC2317,SC2329,SC2154  # the first argument names a function; _aside is common.sh's

# Prints the cores, the memory in KiB, and if $1 is 1 a line for each GPU.
_describe() {
    local tool kib
    for tool in tar find grep setsid sha256sum; do type "$tool" &>/dev/null || _die "$tool is not installed"; done
    ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 404)) || _die "bash is older than 4.4"
    env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc
    read -r _ kib _ </proc/meminfo
    echo "$kib"
    ((!$1)) || timeout 20 nvidia-smi --query-gpu=index,uuid,memory.used,memory.total,name --format=csv,noheader,nounits
    return 0
}

# Makes run directory $1 with identity $2, and root $3. Prints whether each has the launcher's file named $4.
_settle() {
    local name known='' shared=0
    # A shared file system may be late, and only the launcher's own run directory has format.json.
    while [[ -e $1/format.json && ! -e $1/$4 ]]; do
        ((SECONDS < 5)) || _die "it has a run directory of its own at $1. Choose another with run_dir=DIR"
        sleep 0.2
    done
    if [[ -e $1/$4 ]]; then
        shared=1
    else
        { read -r known <"$1/ssh/identity"; } 2>/dev/null
        if [[ $known && $known != "$2" ]]; then # records of an earlier study at this path must not pass for ours
            _name_aside "$1/ssh"
            mkdir -- "$_aside" || exit 1
            for name in attempts jobs logs scripts snapshots ssh; do
                [[ ! -e $1/$name ]] || mv -- "$1/$name" "$_aside" || exit 1
            done
        fi
        mkdir -p -- "$3" "$1"/{attempts,logs,scripts,ssh} ||
            _die "jobs use the same paths on every host. Make it there, or choose another root"
        [[ $known == "$2" ]] || echo "$2" >"$1/ssh/identity" || exit 1
    fi
    if [[ -e $3/$4 ]]; then echo "$shared 1"; else echo "$shared 0"; fi
}

"_$1" "${@:2}"
