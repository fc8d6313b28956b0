import os
import subprocess

import pytest

from tests.support.project import hold


def git(project, *words):
    subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.org", *words], cwd=project.path, check=True)


def copied(project, launch=1):
    top = project.path / f"runs/s/snapshots/{launch}"
    return {str(path.relative_to(top)) for path in top.rglob("*") if not path.is_dir() or path.is_symlink()}


def test_queued_jobs_run_the_code_and_the_command_as_they_were_submitted(project, slurm):
    """Scenario S12."""
    project.write("src/job.sh", 'echo committed > "$1"')
    git(project, "init", "-q")
    git(project, "add", "src")
    git(project, "commit", "-qm", "start")
    project.write("src/job.sh", 'echo edited > "$1"')
    stages = {
        "sleeper": {"run": hold()},
        "named": {"after": "sleeper", "run": "bash ${job.snapshot}/src/job.sh ${out.f}", "outputs": {"f": "named"}},
        "inside": {
            "after": "sleeper",
            "cwd": "${job.snapshot}",
            "run": "bash src/job.sh ${out.f}",
            "outputs": {"f": "inside"},
        },
    }
    project.sweep({"snapshot": ["src"], "stages": stages})
    project.succeed("executor=slurm")
    project.write("src/job.sh", "exit 1")
    project.sweep("stages: [")
    project.touch("go")
    slurm.drain()
    assert (project.read("named"), project.read("inside")) == ("edited\n", "edited\n")


@pytest.mark.parametrize("repository", [True, False])
def test_a_snapshot_leaves_out_what_git_ignores_and_what_jobs_write(project, repository):
    project.touch("a.py", "pkg/b.py", "data/big.bin", "out/old.txt", "pkg/__pycache__/b.pyc")
    project.write(".gitignore", "data/\n__pycache__/\n")
    os.symlink("data", project.path / "link")
    if repository:
        git(project, "init", "-q")
    stage = {"run": "ls ${job.snapshot}/link/big.bin > f", "outputs": {"folder": "out", "f": "f"}}
    project.sweep({"snapshot": ".", "stages": {"job": stage}})
    project.succeed()
    assert copied(project) == {"a.py", "pkg/b.py", ".gitignore", "link", "conf/sweep/s.yaml"} | (
        set() if repository else {"data/big.bin"}
    )


def test_a_new_snapshot_is_made_only_for_jobs_that_run_and_changes_none(project):
    project.write("code.sh", "exit 0")
    project.sweep({"snapshot": "code.sh", "stages": {"job": {"run": "bash ${job.snapshot}/code.sh"}}})
    project.succeed()
    project.write("code.sh", "exit 1")
    project.succeed()
    assert os.listdir(project.path / "runs/s/snapshots") == ["1"]
    assert project.launch("--redo", "job").exit_code == 1


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ("snapshot: nope\nstages: {a: {run: 'ls ${job.snapshot}'}}", "s.yaml:1: snapshot: nope does not exist"),
        ("stages: {a: {run: 'ls ${job.snapshot}'}}", 'the sweep has no "snapshot"'),
        ("snapshot: conf\nstages: {a: {run: ls, outputs: {f: '${job.snapshot}/f'}}}", "cannot lie in the snapshot"),
        ("snapshot: huge\nstages: {a: {run: 'ls ${job.snapshot}'}}", "over 2 GiB, led by huge"),
    ],
)
def test_a_wrong_snapshot_is_refused(project, sweep, message):
    project.touch("huge")
    os.truncate(project.path / "huge", 3 << 30)
    project.sweep(sweep)
    assert message in project.launch().stderr
    assert not project.exists("runs")
