"""The Python API, in this process and in other people's programs."""

import concurrent.futures
import gc
import json
import logging
import signal
import subprocess
import sys

import numpy as np
import pytest

import launcher

SWEEP = {
    "vars": {"lr": 0.5},
    "axes": {"seed": range(2), "state": np.array([7])},
    "stages": {
        "fit": {
            "over": ["seed", "state"],
            "run": "echo ${job.id} >> ran; test ! -e bad; echo ${calc:'lr + seed'} > ${out.loss}",
            "outputs": {"loss": "${lr}_${seed}.json"},
        }
    },
    "results": {"from": ["fit.loss"], "across": ["seed"]},
}


@pytest.fixture(autouse=True)
def inside(project, monkeypatch):
    monkeypatch.chdir(project.path)


def test_plan_run_and_open_a_mapping(project):
    plan = launcher.plan_sweep(SWEEP, "lr=1,2", multirun=True)
    assert list(zip(plan.lr, plan.seed, strict=True)) == [("1", "0"), ("1", "1"), ("2", "0"), ("2", "1")]
    assert {*plan.state, *plan.state_param} == {"pending", "7"}
    assert not project.exists("runs")
    assert launcher.run_sweep(SWEEP, name="nb").ok
    run = launcher.open_run("runs/nb")
    assert run.jobs().loc["fit_1_7", "outputs"] == {"loss": str(project.path / "0.5_1.json")}
    assert run.results().loss_mean.tolist() == [1.0]
    assert project.cli("runs/nb").exit_code == 0
    assert len(project.lines("ran")) == 2


def test_a_name_and_a_file_are_the_sweep_of_the_command_line(project):
    project.sweep(run="echo once >> ran")
    project.succeed()
    for sweep in ("s", "conf/sweep/s.yaml", project.path / "conf/sweep/s.yaml"):
        assert launcher.run_sweep(sweep).jobs().state.tolist() == ["done"]
    assert project.lines("ran") == ["once"]


def test_a_failure_is_reported_and_a_change_is_refused(project, capsys):
    project.touch("bad")
    run = launcher.run_sweep(SWEEP, quiet=True)
    assert (run.ok, run.jobs().exit_code.tolist(), capsys.readouterr().out) == (False, [1, 1], "")
    launcher.run_sweep({"stages": {"a": {"run": "true"}}}, name="x")
    with pytest.raises(launcher.Refusal, match='changed="keep"'):
        launcher.run_sweep({"stages": {"a": {"run": "true 2"}}}, name="x")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: launcher.plan_sweep({"stages": {"a": {"rn": "x"}}}), r'stages.a.rn: unknown key "rn"'),
        (lambda: launcher.plan_sweep({"stages": {"a": {"call": lambda: 1}}}), "a function of a module"),
        (lambda: launcher.plan_sweep(SWEEP, {"lr": 1}), "overrides: this takes a list of words"),
        (lambda: launcher.plan_sweep("p2"), 'Did you mean "p1"|choices are: p1|p1'),
        (lambda: launcher.open_run("conf"), "not a run directory"),
    ],
)
def test_bad_input_raises_a_refusal(call, message):
    with pytest.raises(launcher.Refusal, match=message):
        call()


def test_the_caller_is_left_as_it_was_and_a_thread_will_do():
    before = signal.getsignal(signal.SIGINT), logging.getLogger("launcher").handlers[:], gc.isenabled()
    sweep = {"stages": {"a": {"call": json.dumps, "args": {"obj": 1}}}}
    launcher.run_sweep(sweep)
    assert before == (signal.getsignal(signal.SIGINT), logging.getLogger("launcher").handlers, gc.isenabled())
    with concurrent.futures.ThreadPoolExecutor() as pool:
        assert pool.submit(launcher.run_sweep, sweep, name="other").result().ok


def test_inside_a_hydra_program(project):
    project.write("conf/config.yaml", "n: 3\nstudy: {stages: {a: {run: 'echo ${job.id} > made'}}}\n")
    project.write(
        "app.py",
        """
import hydra, launcher
@hydra.main(config_path="conf", config_name="config", version_base="1.2")
def main(cfg):
    print(launcher.run_sweep(cfg.study, quiet=True).ok, hydra.compose("config").n, hydra.version.getbase())
main()
""",
    )
    done = subprocess.run([sys.executable, "app.py"], env=project.env, capture_output=True, text=True)
    assert (done.stdout, done.stderr, project.read("made")) == ("True 3 1.2\n", "", "a\n")


def test_inside_a_notebooks_kernel(project):
    from jupyter_client.manager import run_kernel

    shown = []
    with run_kernel(cwd=str(project.path), env=project.env) as kernel:
        code = "import launcher; launcher.run_sweep({'stages': {'a': {'run': 'true'}}}).jobs()"
        reply = kernel.execute_interactive(code, output_hook=lambda message: shown.append(message["content"]))
    assert reply["content"]["status"] == "ok"
    assert "1 done" in "".join(content.get("text", "") for content in shown)
    assert any("<td>done</td>" in content.get("data", {}).get("text/html", "") for content in shown)
