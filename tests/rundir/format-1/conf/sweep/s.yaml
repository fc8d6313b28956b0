vars: {lr: 1e-4, note: "it's new"}
axes: {seed: [0, 1]}
common:
  setup: echo ${job.id} >> ran
stages:
  data:
    run: echo made > ${out.txt}
    outputs: {txt: data.txt}
  flaky:
    after: data
    retries: 1
    env: {NOTE: "${note}"}
    config: {rate: 3.10}
    run: test $LAUNCHER_ATTEMPT = 2
  fit:
    over: [seed]
    after: data
    resources: {time: 1h}
    run: |
      echo '{"loss": ${calc:'lr + seed'}}' > ${out.metrics}
    outputs: {metrics: "fit/${lr}_${seed}.json"}
  ranks:
    mode: {kind: ranks, procs: 2}
    run: [printf, "%s", "a b"]
  call: {call: "builtins.dict", args: {a: 1}}
  gather:
    after: fit
    when: lr == 1e-4
    run: cat ${parent.fit.metrics}
  broken: {run: "test -e fixed || { echo not fixed; exit 3; }"}
  below: {after: broken, run: "true"}
results: {from: [fit.metrics], across: [seed]}
