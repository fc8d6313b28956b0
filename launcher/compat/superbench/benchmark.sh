#!/usr/bin/env bash
# The `run` of each rank of a benchmark. What follows the job's own part is in its fingerprint, so an edit there makes
# every finished benchmark `changed`.

# >>> this job
workspace=/run-directory/jobs/example results=/run-directory/jobs/example/results
mode=local procs=1 parallel=1
hosts=(a b) # all of them
nodes=(a)   # the job's, in the order of its ranks
start() { :; }
# <<< this job
rank=$PROC_RANK here=$PROC_LOCAL_RANK node=${nodes[0]}
if ((${#nodes[@]} > 1)); then
    export NODE_RANK=$((rank / procs))
    node=${nodes[NODE_RANK]}
fi
[[ $mode == local ]] || export PROC_RANK=$here # which names sb's directory
export SB_WORKSPACE=$workspace

# Each attempt has a directory of its own, so that no rank of an earlier one is taken for its own.
out=$results/attempt$LAUNCHER_ATTEMPT/$node
mkdir -p -- "$out/ended"
name=$(uname -n)
((here)) || echo "${name%%.*}" >"$out/hostname"
cd -- "$workspace" || exit
printf '%s\n' "${hosts[@]}" >".hostfile.$name.$$"
mv -f -- ".hostfile.$name.$$" hostfile

code=0
start || code=$?
# The other ranks would wait for this one for ever.
[[ $code == 0 || $mode == local ]] || exit "$code"

# sb may exit with 0 after a benchmark has failed.
file=$out/benchmarks/$LAUNCHER_SB_BENCHMARK/rank$PROC_RANK/results.json
if ((code == 0)) && [[ -e $file || $mode == local || $rank == 0 ]]; then
    if ! grep -qs '"result"' -- "$file"; then
        echo "sb left no results in $file"
        code=1
    elif grep -Eo -m 1 '"return_code": *-?[1-9][0-9]*' -- "$file"; then
        echo "sb reports a failure in $file"
        code=1
    fi
fi

# A rank that fails ends the others, whose results show that the rest of the node is sound. So it lets them finish.
echo "$code" >"$out/ended/$here"
if ((parallel)); then
    SECONDS=0
    while ((code)) && ended=("$out"/ended/*) && ((${#ended[@]} < procs)); do
        [[ $mode == local ]] || ((SECONDS < 60)) || break
        sleep 0.2
    done
    exit "$code"
fi
((here == procs - 1)) || exit 0
for ((i = 0; i < procs; i++)); do
    read -r theirs <"$out/ended/$i"
    ((theirs == 0)) || echo "rank $i ended with exit code $theirs; the last rank reports it, so that all get their turn"
    ((code)) || code=$theirs
done
exit "$code"
