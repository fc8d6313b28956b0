"""-m: a config for each combination, and one plan for them all."""

import pytest

SWEEP = """
vars: {lr: 1e-4, width: 8}
axes: {seed: [0, 1]}
stages:
  prep:
    run: echo prep >> ran; echo data > ${out.f}
    outputs: {f: data.txt}
  fit:
    over: seed
    after: prep
    run: |
      echo fit ${lr} ${seed} >> ran
      echo '{"loss": '${lr}'}' > ${out.m}
    outputs: {m: "fit/${lr}_${seed}.json"}
results: {from: [fit.m], across: [seed]}
"""


@pytest.mark.parametrize("executor", ["local", "slurm"])
def test_two_rates_share_one_preparation_and_both_are_in_the_table(project, executor, request):
    if executor == "slurm":
        request.getfixturevalue("slurm")
    project.sweep(SWEEP)
    project.succeed("-m", "lr=1e-4,3e-4", f"executor={executor}", "--wait")
    assert sorted(project.lines("ran")) == ["fit 1e-4 0", "fit 1e-4 1", "fit 3e-4 0", "fit 3e-4 1", "prep"]
    assert sorted(project.states()) == ["fit_0_1e-4", "fit_0_3e-4", "fit_1_1e-4", "fit_1_3e-4", "prep"]
    project.succeed("lr=3e-4", f"executor={executor}")
    assert len(project.lines("ran")) == 5
    rows = project.cli("results", "runs/s", "--json").json.values()
    assert sorted((row["lr"], row["loss_mean"], row["n_seeds"]) for row in rows) == [
        ("1e-4", 1e-4, 2),
        ("3e-4", 3e-4, 2),
    ]


def test_a_multirun_finds_the_work_of_a_single_launch(project):
    project.sweep(SWEEP)
    project.succeed()
    project.succeed("-m", "lr=3e-4,1e-4")
    project.succeed("-m", "lr=3e-4,1e-4")
    assert project.cli("runs/s").exit_code == 0
    assert len(project.lines("ran")) == 5


@pytest.mark.parametrize(
    ("words", "jobs"),
    [(["lr=range(1,4)"], 7), (["lr=choice(1,2)", "seed=0,1,2"], 7), (["lr=1,1"], 3), (["lr=1"], 3), ([], 3)],
)
def test_hydras_grammar_and_an_axis_stays_an_axis(project, words, jobs):
    project.sweep(SWEEP)
    assert len(project.plan("-m", *words)) == jobs


@pytest.mark.parametrize("word", ["+model=a,b", "+model=glob(*)"])
def test_config_groups_are_swept(project, word):
    project.sweep(run="echo ${model.size}")
    project.write("conf/model/a.yaml", "size: 1.10")
    project.write("conf/model/b.yaml", "size: 2")
    plan = project.plan("-m", word)
    assert {name: (job["command"], job["swept"]) for name, job in plan.items()} == {
        "job_a": ("echo 1.10", {"model": "a"}),
        "job_b": ("echo 2", {"model": "b"}),
    }


def test_several_sweeps_share_jobs_and_each_finds_its_work_later(project):
    for name in "ab":
        stages = {"prep": {"run": "echo prep >> ran"}, "use": {"after": "prep", "run": f"echo {name} >> ran"}}
        project.sweep({"stages": stages}, name=name)
    assert project.cli("-m", "+sweep=a,b").exit_code == 0
    for words in (["+sweep=b"], ["+sweep=a"], ["-m", "+sweep=b,a"]):
        assert project.cli(*words).exit_code == 0
    assert sorted(project.lines("ran")) == ["a", "b", "prep"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-m", "width=8,16", "sweep.stages.prep.run=make ${width}"], "Add ${width} to the path"),
        (["lr=1,2"], "add -m"),
        (["-m", "executor=local,slurm"], "share one executor"),
        (["-m", "lr=interval(0,1)"], "cannot be listed"),
        (["-m", "lr=glob(*)"], "no value to sweep over"),
        (["-m", "lr=range(200)", "width=range(200)"], "over 10,000 combinations"),
        (["-m", "sweep.root=x,y"], "differ in root"),
    ],
)
def test_what_cannot_be_one_plan_is_refused(project, words, message):
    project.sweep(SWEEP)
    outcome = project.launch(*words)
    assert (outcome.exit_code, message in outcome.stderr) == (2, True), outcome
    assert not project.exists("runs")
