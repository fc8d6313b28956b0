import os
import shutil
import time

import pytest


@pytest.fixture
def finished(project):
    project.sweep(run="echo once >> f", outputs={"f": "f"})
    project.succeed()
    return project


@pytest.mark.parametrize("kept", [-1, -20, 30, 0])
def test_a_torn_record_is_never_read_as_success(finished, kept):
    finished.write("runs/s/attempts/job.1", finished.read("runs/s/attempts/job.1")[:kept])
    os.utime(finished.path / "runs/s/attempts/job.1", (time.time() - 60,) * 2)
    assert finished.states() == {"job": "failed"}
    finished.succeed()
    assert finished.lines("f") == ["once", "once"]


def test_a_torn_journal_and_a_launch_that_died_early_hide_nothing(finished):
    finished.write("runs/s/launches/0001/journal.jsonl", '{"event": "voided", "job": "job", "attempt": 1}')
    (finished.path / "runs/s/launches/0002").mkdir()
    finished.succeed()
    assert finished.lines("f") == ["once"]


def test_the_verbs_that_read_need_only_the_run_directory(finished):
    shutil.rmtree(finished.path / "conf")
    for empty in ("cancels", "jobs"):
        (finished.path / "runs/s" / empty).rmdir()
    assert finished.states() == {"job": "done"}
    assert "attempt 1: done" in finished.cli("logs", "runs/s", "job").stdout
    assert finished.cli("cancel", "runs/s").exit_code == 0


def test_a_newer_format_is_refused_and_left_alone(finished):
    finished.write("runs/s/format.json", '{"format": 99}')
    for words in (["+sweep=s"], ["status", "runs/s"]):
        refused = finished.cli(*words)
        assert refused.exit_code == 2
        assert "Upgrade the launcher" in refused.stderr
    assert not finished.exists("runs/s/launches/0002")


def test_a_directory_with_the_users_own_logs_is_not_taken_over(project):
    project.sweep(run="true")
    project.write("runs/s/results.json", "precious")
    assert "run_dir=DIR" in project.launch().stderr
    assert os.listdir(project.path / "runs/s") == ["results.json"]


def test_a_launch_keeps_its_config_and_its_script_is_never_rewritten(project):
    project.sweep({"vars": {"x": 1}, "stages": {"job": {"run": "test ${x} = 2"}}})
    project.launch()
    script = project.read("runs/s/scripts/job.1.sh")
    project.succeed("x=2")
    assert project.read("runs/s/scripts/job.1.sh") == script
    assert "x: 2" in project.read("runs/s/launches/0002/config.yaml")
