#!/usr/bin/env bash
# One job. This script runs the command, checks the outputs and records the outcome, with no help from
# the launcher. It can be run by hand: bash SCRIPT [ATTEMPT [PORT [GPUS]]]
# Its own names start with _, so that they replace nothing that the command inherits.
# shellcheck disable=SC2317,SC2329  # functions that only traps call

# >>> this job
_id=example
_run_dir=/run-directory
_launch=1 _first_attempt=1 _digest=0 _outline=0
_limit_s=0 _grace_s=10 _success=exit_and_outputs
_folders=()         # to make first
_config=()          # path, text
_outputs=()         # for each: path, min_files (- for the default), min_bytes
_done_parents=''    # as JSON members: the successful attempt of each
_awaited_parents=() # for each: id, first attempt that counts, "success" or "any"
_command() { :; }
# <<< this job

set +euC
_attempt=${1:-} _port=${2:-} _gpus=${3:-} _child='' _timer=''
_log=$_run_dir/logs/$_id.log
[[ -t 2 ]] && printf 'The output goes to %s\n' "$_log" >&2
exec >>"$_log" 2>&1 </dev/null || exit 1

_say() { printf '[launcher %(%F %T)T] %s\n' -1 "$1"; }
_clock() { _now=${EPOCHREALTIME/,/.}; [[ $_now ]] || printf -v _now '%(%s)T' -1; }
_escape() { _json=${1//\\/\\\\}; _json=${_json//\"/\\\"}; _json=${_json//[[:cntrl:]]/ }; }

# Sets _ticks to the start time of process $1, which with the pid names a process for good.
_started() {
    local stat='' fields
    { read -r stat <"/proc/$1/stat"; } 2>/dev/null
    # shellcheck disable=SC2206  # numbers, and one letter
    fields=(${stat##*) })
    _ticks=${fields[19]:-0}
}

# ---------------------------------------------------------------- parents and outputs

# Sets _used to the attempt with which parent $1 succeeded, looking from attempt $2 on.
_succeeded() {
    local line=''
    _used=$2
    while [[ -e $_run_dir/attempts/$1.$((_used + 1)) ]]; do ((_used += 1)); done
    { { read -r line && read -r line; } <"$_run_dir/attempts/$1.$_used"; } 2>/dev/null &&
        [[ $line == '{"event":"end","outcome":"success",'*'}' ]]
}

_check_parents() {
    _parents=$_done_parents
    while (($#)); do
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
        elif [[ $_success == outputs && $(_signature "$1") == "${_before[index]}" ]]; then
            _problem="the output $1 was not written by this attempt"
        elif (($3)); then
            size=0
            while read -r entries; do ((size += entries)); done < <(find -L "$1" -type f -printf '%s\n')
            ((size >= $3)) || _problem="the output $1 has $size of $3 bytes"
        fi
        ((index += 1))
        shift 3
    done
}

# ---------------------------------------------------------------- processes

# Finds the job's live processes: those in its group, and those that left it but carry its mark.
_find_processes() {
    local file
    _pids=()
    while read -r file; do
        file=${file#/proc/}
        _pids[${file%/*}]=${file#*/}
    done < <(grep -lzsE "^$_mark=|^[0-9]+ \(.*\) [^Z] [0-9]+ $_child " /proc/[0-9]*/{environ,stat})
    ((${#_pids[@]}))
}

_signal() {
    local pid
    kill -s "$1" -- "-$_child"
    for pid in "${!_pids[@]}"; do [[ ${_pids[pid]} == stat ]] || kill -s "$1" "$pid"; done
} 2>/dev/null

_gone_within() {
    local until=$((SECONDS + $1))
    while _find_processes; do
        ((SECONDS < until)) || return 1
        sleep 0.05
    done
}

# Gives the processes $1 seconds to end by themselves, then asks them to, then kills them.
_end_processes() {
    _gone_within "$1" && return
    _signal TERM
    _signal CONT
    _gone_within "$_grace_s" && return
    # A process stuck in a driver, or one that sudo started, may never go.
    for _ in 1 2 3 4 5; do
        _signal KILL
        _gone_within 1 && return
    done
}

_stop_listening() {
    trap '' TERM INT HUP ALRM
    [[ ! $_timer ]] || kill -KILL -- "-$_timer" 2>/dev/null
}

# ---------------------------------------------------------------- the record

# Outcome $1, the command's exit code $2, reason $3, and $4 for this script to exit with.
_finish() {
    _escape "$3"
    _clock
    printf '{"event":"end","outcome":"%s","exit_code":%s,"reason":"%s","time":%s}\n' \
        "$1" "$2" "$_json" "$_now" >>"$_record" || exit 1
    _say "attempt $_attempt: ${3:-done}"
    exit "$4"
}

_interrupt() {
    _stop_listening
    _child=${_child:-$!}
    [[ ! $_child ]] || _end_processes 0 2>/dev/null
    _finish "$1" null "$2" "$3"
}

# Creating the record is exclusive, so no attempt ever runs twice.
_begin() {
    local host='' boot='' format
    { read -r host </proc/sys/kernel/hostname; read -r boot </proc/sys/kernel/random/boot_id; } 2>/dev/null
    _escape "${host:-$HOSTNAME}"
    _started 1
    boot=${boot:-$_json}/$_ticks
    _started $$
    _mark=LAUNCHER_MARK_$$_$_ticks
    _clock
    if [[ ! $_attempt ]]; then
        for ((_attempt = _first_attempt; ; _attempt++)); do [[ -e $_run_dir/attempts/$_id.$_attempt ]] || break; done
    fi
    _record=$_run_dir/attempts/$_id.$_attempt
    format='{"event":"start","launch":%s,"digest":"%s","outline":"%s","parents":{%s},"host":"%s","boot":"%s",'
    format+='"pid":%s,"pid_start":%s,"gpus":"%s","port":%s,"time":%s}\n'
    set -C
    # shellcheck disable=SC2059  # the format is the two lines above
    printf "$format" "$_launch" "$_digest" "$_outline" "$_parents" "$_json" "$boot" \
        $$ "$_ticks" "$_gpus" "$_port" "$_now" >"$_record" || exit 1
    set +C
    trap '_interrupt cancelled cancelled 143' TERM INT HUP
    trap '_interrupt timeout "ran past its time limit of $_limit_s s" 124' ALRM
    _say "attempt $_attempt starts on $_json${CUDA_VISIBLE_DEVICES:+ with GPU $CUDA_VISIBLE_DEVICES}"
}

_choose_port() {
    while [[ ! $_port ]] || grep -qs ":$(printf %04X "$_port") " /proc/net/tcp{,6}; do
        _port=$((20000 + RANDOM % 12000))
    done
}

# ---------------------------------------------------------------- the job

_check_parents "${_awaited_parents[@]}"
[[ $_port ]] || _choose_port
_begin

for _folder in "${_folders[@]}"; do
    [[ -d $_folder ]] || mkdir -p -- "$_folder" || _finish failed null "cannot make the directory $_folder" 1
done
if ((${#_config[@]})); then
    printf %s "${_config[1]}" >"${_config[0]}" || _finish failed null "cannot write ${_config[0]}" 1
fi
_before=()
if [[ $_success == outputs ]]; then
    for ((_i = 0; _i < ${#_outputs[@]}; _i += 3)); do _before+=("$(_signature "${_outputs[_i]}")"); done
fi

set -m # a process group of their own for the command and for the timer
(
    export LAUNCHER_JOB_ID=$_id LAUNCHER_ATTEMPT=$_attempt LAUNCHER_PORT=$_port "$_mark=1"
    _command
) &
_child=$!
if ((_limit_s)); then
    (
        export "$_mark=1"
        _ours=$_ticks
        sleep "$_limit_s" && _started $$ && [[ $_ticks == "$_ours" ]] && kill -ALRM $$
    ) &
    _timer=$!
    disown "$_timer"
fi
set +m

wait "$_child" 2>/dev/null
_code=$?
_stop_listening

# What the command left running would go on writing, or hold a GPU. A `tee` gets a moment to finish.
if [[ $_code != 0 || $_gpus ]] || kill -0 -- "-$_child" 2>/dev/null; then _end_processes 2; fi

if ((_code)) && [[ $_success != outputs ]]; then
    _problem="exit code $_code"
    ((_code > 128)) && _name=$(kill -l "$_code" 2>/dev/null) && [[ $_name ]] && _problem+=" (SIG$_name)"
    ((_code == 127)) && _problem+=" (command not found)"
    _finish failed "$_code" "$_problem" "$_code"
fi
_check_outputs "${_outputs[@]}"
[[ ! $_problem ]] || _finish failed "$_code" "exit code $_code, but $_problem" 1
_finish success "$_code" '' 0
