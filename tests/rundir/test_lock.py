import json
import os
import time

from tests.support.project import hold, wait_for


def test_a_second_launcher_is_refused_and_a_dead_ones_lock_clears_itself(project):
    """Scenario S8."""
    project.sweep(run=f"echo once >> ran; {hold()}")
    first = project.start()
    wait_for(lambda: project.exists("ran"))
    second = project.launch()
    assert second.exit_code == 2
    assert f"pid {first.pid} on {os.uname().nodename}" in second.stderr
    assert project.states() == {"job": "running"}
    first.process.kill()  # not reaped: a zombie holds no lock
    third = project.start()
    wait_for(lambda: "ATTACH" in third.text)
    assert project.states("+sweep=s") == {"job": "running"}
    project.touch("go")
    assert third.wait().exit_code == 0
    assert project.lines("ran") == ["once"]


def test_of_launchers_that_start_together_one_drives(project):
    project.sweep(run=f"echo once >> ran; {hold()}")
    launchers = [project.start() for _ in range(4)]
    wait_for(lambda: sum(launcher.process.poll() is not None for launcher in launchers) == 3)
    project.touch("go")
    outcomes = [launcher.wait() for launcher in launchers]
    assert sorted(outcome.exit_code for outcome in outcomes) == [0, 2, 2, 2]
    assert sum("another launcher" in outcome.stderr for outcome in outcomes) == 3
    assert project.lines("ran") == ["once"]


def test_another_machines_lock_holds_until_its_heartbeat_stops(project):
    project.sweep(run="true")
    project.succeed()
    project.write("runs/s/locks/7", json.dumps({"host": "far", "boot": "other/1", "pid": 1, "start": 1}) + "\n")
    assert "pid 1 on far" in project.launch().stderr
    os.utime(project.path / "runs/s/locks/7", (time.time() - 600,) * 2)
    project.succeed()


def test_a_launcher_that_has_lost_its_lock_starts_nothing_more(project):
    project.sweep({"stages": {"a": {"run": f"touch ran; {hold()}"}, "b": {"after": "a", "run": "true"}}})
    launcher = project.start()
    wait_for(lambda: project.exists("ran"))
    project.write("runs/s/locks/7", json.dumps({"host": "far", "boot": "other/1", "pid": 1, "start": 1}) + "\n")
    assert launcher.wait().exit_code == 130
    assert project.states() == {"a": "running", "b": "pending"}


def test_a_lock_that_a_full_disk_left_empty_does_not_hold_up_the_next_launch(project):
    project.sweep(run="true")
    project.succeed()
    project.touch("runs/s/locks/2")
    assert project.cli("+sweep=s", timeout=60).exit_code == 0
