"""Through a real pseudo-terminal."""

import pytest

from tests.support.project import hold, wait_for
from tests.support.terminal import Terminal


@pytest.fixture
def terminal(project):
    project.sweep({"stages": {"quick": {"run": "true"}, "slow": {"after": "quick", "run": f"touch s; {hold()}"}}})
    terminal = Terminal(project, "+sweep=s")
    wait_for(lambda: project.exists("s") and "slow  on CPU" in terminal.text())
    return terminal


def test_a_terminal_gets_live_bars_instead_of_a_line_per_job(project, terminal):
    assert f"quick  {'█' * 20}  1 done" in terminal.text()
    assert "1 of 2 done" in terminal.text()
    assert "LAUNCH" not in terminal.text()
    project.touch("go")
    assert terminal.wait() == 0
    assert "2 done" in terminal.text()
    assert not terminal.screen.cursor.hidden


def test_ctrl_c_at_the_keyboard_ends_the_jobs(project, terminal):
    terminal.child.sendintr()
    assert terminal.wait() == 130
    assert not project.leftovers()


def test_jobs_outlive_a_dropped_connection(project, terminal):
    terminal.child.ptyproc.fileobj.close()
    wait_for(lambda: not terminal.child.isalive())
    assert project.states()["slow"] == "running"
    project.touch("go")
    wait_for(lambda: project.states()["slow"] == "done")


@pytest.mark.parametrize(("answer", "exit_code", "ran"), [("k", 0, ["1"]), ("rerun", 0, ["1", "2"]), ("", 2, ["1"])])
def test_a_terminal_is_asked_about_changed_jobs(project, answer, exit_code, ran):
    project.sweep({"vars": {"x": 1}, "stages": {"job": {"run": "echo ${x} >> ran"}}})
    project.succeed()
    terminal = Terminal(project, "+sweep=s", "x=2")
    wait_for(lambda: "[k]eep" in terminal.text())
    terminal.child.sendline(answer)
    assert terminal.wait() == exit_code
    assert project.lines("ran") == ran
