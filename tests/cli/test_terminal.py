"""Through a real pseudo-terminal."""

import pexpect
import pyte
import pytest

from tests.support.project import hold, wait_for


class Terminal:
    def __init__(self, project, *words):
        program, *arguments = project.command(["+sweep=s", *words])
        environment = project.env | {"TERM": "xterm"}
        self.child = pexpect.spawn(program, arguments, cwd=project.path, env=environment, dimensions=(24, 80))
        self.screen = pyte.Screen(80, 24)
        self.stream = pyte.ByteStream(self.screen)

    def text(self):
        try:
            while True:
                self.stream.feed(self.child.read_nonblocking(65536, 0.01))
        except (pexpect.TIMEOUT, pexpect.EOF):
            return "\n".join(self.screen.display)

    def wait(self):
        wait_for(lambda: self.text() and not self.child.isalive())
        return self.child.exitstatus


@pytest.fixture
def terminal(project):
    project.sweep({"stages": {"quick": {"run": "true"}, "slow": {"after": "quick", "run": f"touch s; {hold()}"}}})
    terminal = Terminal(project)
    wait_for(lambda: project.exists("s") and "slow  on CPU" in terminal.text())
    return terminal


def test_a_terminal_gets_live_bars_instead_of_a_line_per_job(project, terminal):
    assert f"quick  {'█' * 24}  1 done" in terminal.text()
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
    terminal = Terminal(project, "x=2")
    wait_for(lambda: "[k]eep" in terminal.text())
    terminal.child.sendline(answer)
    assert terminal.wait() == exit_code
    assert project.lines("ran") == ran
