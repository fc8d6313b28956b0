import json

import pytest

MODULE = """
import dataclasses, pathlib
import numpy as np

@dataclasses.dataclass
class Scores:
    acc: object
    where: object

def train(seed, lr, name, out=None):
    assert (type(seed), type(lr), type(name)) == (int, float, str)
    return Scores(np.float32(seed) + lr, pathlib.Path(name))

def crash():
    raise KeyError("no such thing")
"""
SWEEP = """
vars: {lr: 5e-1}
axes: {seed: [0, 1]}
stages:
  train:
    over: seed
    call: mine.models.train
    args: {seed: "${seed}", lr: "${lr}", name: "it's\\nARGS\\n$(touch pwned)"}
  gather:
    after: train
    run: cat ${parent.train.result} > all
results: {from: [train], across: [seed]}
"""


@pytest.fixture
def study(project):
    project.write("mine/models.py", MODULE)
    project.sweep(SWEEP)
    return project


@pytest.mark.parametrize("executor", ["local", "slurm", "submitit"])
def test_what_a_function_returns_is_its_result(study, request, executor):
    if executor != "local":
        request.getfixturevalue("slurm")
    study.succeed(f"executor={executor}", "--wait")
    assert json.loads(study.read("runs/s/jobs/train_1/result.json")) == {
        "acc": 1.5,
        "where": "it's\nARGS\n$(touch pwned)",
    }
    assert study.cli("results", "runs/s", "--json").json["train"]["acc_seeds"] == [0.5, 1.5]
    assert study.read("all").count("acc") == 2
    assert "LAUNCH" not in study.succeed().stdout
    assert study.plan("lr=0.25")["train_0"]["state"] == "changed"


def test_an_exception_fails_the_job_and_ends_its_log(study):
    study.sweep(call="mine.models.crash")
    outcome = study.launch()
    assert outcome.exit_code == 1
    assert "KeyError: 'no such thing'" in outcome.stdout


def test_a_function_with_outputs_of_its_own_can_be_adopted(study):
    study.sweep(call="mine.models.crash", outputs={"model": "model.pt"})
    study.touch("model.pt")
    assert "adopted 1 job" in study.succeed().stderr


@pytest.mark.parametrize(("words", "resumed"), [([], True), (["--redo", "job"], False)])
def test_a_checkpoint_is_gone_on_from_unless_the_job_is_redone(project, words, resumed):
    project.write(
        "resume.py",
        "import os, signal, time, submitit\n"
        "class Work(submitit.helpers.Checkpointable):\n"
        "    resumed = False\n"
        "    def __call__(self):\n"
        "        if os.environ['LAUNCHER_ATTEMPT'] == '1':\n"
        "            self.resumed = True\n"
        "            os.kill(os.getpid(), signal.SIGUSR1)\n"
        "            time.sleep(600)\n"
        "        return self.resumed\n",
    )
    project.sweep(call="resume.Work")
    assert project.launch().exit_code == 1
    project.succeed(*words)
    assert json.loads(project.read("runs/s/jobs/job/result.json")) is resumed


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        ({"call": "train.py"}, "not the dotted name of a function"),
        ({"call": "a.b; rm x"}, "not the dotted name of a function"),
        ({"call": "a.b", "run": "true"}, "not both"),
        ({"call": "a.b", "args": [1]}, "a mapping of keyword arguments"),
        ({"run": "true", "args": {"a": 1}}, '"args" goes with "call"'),
    ],
)
def test_a_wrong_call_is_refused(project, stage, message):
    project.sweep(**stage)
    refused = project.launch()
    assert refused.exit_code == 2
    assert "conf/sweep/s.yaml:" in refused.stderr
    assert message in refused.stderr
