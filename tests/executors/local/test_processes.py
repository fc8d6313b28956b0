"""Signals, kills and cancels, with real processes."""

import json
import os
import signal

import psutil
import pytest

from tests.support.project import alive, hold, wait_for

# A child in the job's group, one in a session of its own, an orphaned daemon, and one with no environment.
TREE = f"""
sleep 600 & echo $! >> pids
setsid sleep 600 & echo $! >> pids
(setsid sleep 600 & echo $! >> pids)
env -i sleep 600 & echo $! >> pids
echo $$ >> pids
{hold()}
"""


@pytest.fixture
def tree(project):
    project.sweep({"stages": {"a": {"run": TREE, "retries": 3}, "b": {"after": "a", "run": "true"}}})
    launcher = project.start()
    wait_for(lambda: len(project.lines("pids")) == 5)
    return launcher


def script_pid(project, name="a", attempt=1):
    return json.loads(project.lines(f"runs/s/attempts/{name}.{attempt}")[0])["pid"]


def test_ctrl_c_ends_whole_trees_and_retries_nothing(project, tree):
    os.killpg(tree.pid, signal.SIGINT)
    assert tree.wait().exit_code == 130
    assert not any(map(alive, project.lines("pids")))
    assert project.states() == {"a": "cancelled", "b": "pending"}
    assert project.status()["a"]["attempts"] == 1


def test_a_second_ctrl_c_kills_a_job_that_will_not_stop(project):
    project.sweep(run=f"trap 'touch asked' TERM; touch started; while :; do sleep 0.02 || true; done; {hold()}")
    launcher = project.start()
    wait_for(lambda: project.exists("started"))
    os.kill(launcher.pid, signal.SIGINT)
    wait_for(lambda: project.exists("asked"))
    os.kill(launcher.pid, signal.SIGINT)
    assert launcher.wait().exit_code == 130
    assert not project.leftovers()
    assert project.states() == {"job": "cancelled"}


@pytest.mark.parametrize("launcher_alive", [True, False])
def test_cancel_ends_whole_trees(project, tree, launcher_alive):
    if not launcher_alive:
        tree.kill()
    outcome = project.cli("cancel", "+sweep=s", "--json")
    assert outcome.json == {"cancelled": ["a", "b"] if launcher_alive else ["a"]}
    assert not any(map(alive, project.lines("pids")))
    assert project.states() == {"a": "cancelled", "b": "cancelled" if launcher_alive else "blocked"}
    assert tree.wait().exit_code == (1 if launcher_alive else -signal.SIGKILL)
    project.touch("go")
    project.succeed()


def test_cancel_only_leaves_the_other_jobs_alone(project):
    project.sweep({"axes": {"i": [0, 1, 2, 3]}, "stages": {"j": {"over": "i", "run": f"touch s${{i}}; {hold()}"}}})
    launcher = project.start("executor.cpus=2")
    wait_for(lambda: project.exists("s0") and project.exists("s1"))
    assert project.cli("cancel", "runs/s", "--only", "j_[02]").exit_code == 0
    project.touch("go")
    assert launcher.wait().exit_code == 1
    assert project.states() == {"j_0": "cancelled", "j_1": "done", "j_2": "cancelled", "j_3": "done"}
    assert not project.exists("s2")


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM, signal.SIGKILL])
def test_jobs_outlive_their_launcher_and_the_next_one_attaches(project, tree, number):
    os.killpg(tree.pid, number)
    assert ("1 pending, 1 running" in tree.wait().stdout) == (number != signal.SIGKILL)
    assert project.states() == {"a": "running", "b": "pending"}
    launcher = project.start()
    wait_for(lambda: "ATTACH" in launcher.text)
    project.touch("go")
    assert launcher.wait().exit_code == 0
    assert len(project.lines("pids")) == 5


@pytest.mark.parametrize("launcher_alive", [True, False])
def test_what_a_killed_job_script_left_is_ended_before_the_job_runs_again(project, tree, launcher_alive):
    first = project.lines("pids")
    if not launcher_alive:
        tree.kill()
    os.kill(script_pid(project), signal.SIGKILL)
    if not launcher_alive:
        project.start()
    wait_for(lambda: len(project.lines("pids")) > 5)
    assert not any(map(alive, first))


def test_a_reused_pid_is_neither_attached_to_nor_signalled(project, tree):
    tree.kill()
    project.power_cut()
    record = json.loads(project.read("runs/s/attempts/a.1"))
    project.write("runs/s/attempts/a.1", json.dumps(record | {"pid": os.getpid()}) + "\n")
    assert project.states()["a"] == "failed"
    assert project.cli("cancel", "runs/s").exit_code == 0


def test_a_job_on_another_machine_is_waited_for_until_it_is_given_up(project, tree):
    tree.kill()
    project.power_cut()
    record = json.loads(project.read("runs/s/attempts/a.1"))
    project.write("runs/s/attempts/a.1", json.dumps(record | {"host": "far", "boot": "other/1"}) + "\n")
    assert project.states()["a"] == "running"
    assert project.cli("cancel", "runs/s").exit_code == 1
    launcher = project.start()
    wait_for(lambda: "cancel --force" in launcher.text)
    assert project.cli("cancel", "runs/s", "--force").exit_code == 0
    assert launcher.wait().exit_code == 1
    project.touch("go")
    project.succeed()


def test_retries_are_per_launch_and_keep_partial_outputs_and_the_log(project):
    project.sweep(
        run="echo try $LAUNCHER_ATTEMPT | tee -a f; test $LAUNCHER_ATTEMPT = 4", retries=1, outputs={"f": "f"}
    )
    assert project.launch().exit_code == 1
    project.succeed()
    assert project.lines("f") == [f"try {n}" for n in (1, 2, 3, 4)]
    assert [line for line in project.lines("runs/s/logs/job.log") if line.startswith("try")] == project.lines("f")
    kinds = [line.split()[3] for line in project.lines("runs/s/status.md")]
    assert kinds[:6] == ["START", "LAUNCH", "RETRY", "LAUNCH", "FAILED", "SUMMARY"]
    assert kinds[-2:] == ["DONE", "SUMMARY"]


def test_max_failures_starts_nothing_new_but_lets_running_jobs_finish(project):
    run = f"test ${{i}} != 1; {hold()}"
    project.sweep({"axes": {"i": [0, 1, 2]}, "stages": {"j": {"over": "i", "run": run}}})
    launcher = project.start("executor.cpus=2", "--max-failures", "1")
    wait_for(lambda: "no new job" in launcher.text)
    project.touch("go")
    assert launcher.wait().exit_code == 1
    assert project.states() == {"j_0": "done", "j_1": "failed", "j_2": "pending"}


def test_jobs_that_run_together_have_ports_of_their_own(project):
    run = f"echo $LAUNCHER_PORT >> ports; {hold()}"
    project.sweep({"axes": {"i": "${range:8}"}, "stages": {"j": {"over": "i", "run": run}}})
    project.start("executor.cpus=8")
    wait_for(lambda: len(project.lines("ports")) == 8)
    assert len(set(project.lines("ports"))) == 8


def test_a_request_larger_than_the_machine_is_clamped(project):
    project.sweep(run="true", resources={"cpus": 4096, "mem": "900T"})
    assert "asks for 4096 cores" in project.succeed().stderr


@pytest.mark.parametrize("victim", ["launcher", "worker", "script", "nobody"])
def test_a_job_in_a_warm_shell_is_like_any_other(project, victim):
    """It follows a very short job of its stage."""
    run = f"echo ${{i}} $PPID >> ran; test ${{i}} != 3 || {hold()}"
    project.sweep(over=[{"i": [0, 1, 2, 3, 4]}], run=run, retries=1)
    launcher = project.start("executor.max_jobs=1")
    script = psutil.Process(int(wait_for(lambda: project.lines("ran")[3:])[0].split()[1]))
    if "worker.sh" not in " ".join(script.cmdline()):
        pytest.skip("this machine is too busy for any job to count as short")
    if victim == "nobody":
        assert project.cli("cancel", "runs/s", "job_3").exit_code == 0
    else:
        {"launcher": launcher, "worker": script.parent(), "script": script}[victim].kill()
    project.touch("go")
    launcher.wait()
    project.succeed()
    again = victim in ("script", "nobody")
    assert sorted(line[0] for line in project.lines("ran")) == ["0", "1", "2", *["3"] * (1 + again), "4"]
    wait_for(lambda: not project.leftovers())
