"""Tab, pressed in real shells."""

import os
import subprocess
import sys

import pexpect
import pytest

from tests.support.project import require

CASES = [
    ("launcher canc", "cancel"),
    ("launcher +sweep=stu", "+sweep=study"),
    ("launcher +sweep=study executor=jea", "executor=jean_zay"),
    ("launcher logs runs/study train_x", "train_x:y"),
    ("launcher +sweep=study --redo train_x", "train_x:y"),
    ("launcher plan --chan", "--changed"),
]


@pytest.fixture
def shell_env(project):
    project.sweep({"stages": {"train": {"over": [{"k": ["x:y"]}], "run": "true"}}}, name="study")
    assert project.cli("+sweep=study").exit_code == 0
    path = os.pathsep.join([os.path.dirname(sys.executable), project.env["PATH"]])
    return project.env | {"PATH": path, "TERM": "dumb", "HOME": str(project.path)}


@pytest.mark.parametrize(
    ("shell", "setup"), [("bash --norc", ":"), ("zsh -f", "autoload compinit; compinit -u")], ids=["bash", "zsh"]
)
def test_tab_completes(project, shell_env, shell, setup):
    name = require(shell.split()[0])
    with pexpect.spawn(shell, cwd=project.path, env=shell_env, encoding="utf-8", timeout=60) as child:
        child.sendline(f'{setup}; eval "$(launcher completion {name})"; echo re""ady')
        child.expect("ready")
        for typed, word in CASES:
            # After Tab, Ctrl-A goes to the start of the line, to print it instead of running it.
            child.send(f"{typed}\t\x01printf '<%s>' \n")
            child.expect_exact(f"<{word}>")


@pytest.mark.parametrize(("typed", "word"), CASES[:4])
def test_fish_completes(project, shell_env, typed, word):
    command = [require("fish"), "-c", f"launcher completion fish | source; complete -C '{typed}'"]
    assert word in subprocess.check_output(command, cwd=project.path, env=shell_env, text=True).split()


def test_a_broken_line_completes_to_nothing(project):
    outcome = project.cli("--complete", "logs", "+sweep=nope", "")
    assert (outcome.exit_code, outcome.text) == (0, "")
