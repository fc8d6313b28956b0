import json
import sys

import pytest

ODD = [
    "--json",
    "--",
    "",
    "a b",
    'it\'s "x"',
    "$HOME ${HOME} \\${x} \\\\${y}",
    "???",
    "null",
    "1e-4",
    "~",
    "*",
    "a\nb",
    "é",
    "\x01",
]
AGENT = """
import json, pathlib, sys
out = pathlib.Path(sys.argv[1])
(out / "seen.json").write_text(json.dumps(sys.argv[2:]))
(out / "scores.tsv").write_text("BLEU\\tAL\\n27.5\\t3.25\\n")
print("translated")
"""


def test_submit_queues_one_command_with_its_arguments_and_code_frozen(project, slurm):
    project.write("agent.py", AGENT)
    slurm.run("scontrol", "update", "PartitionName=urgent", "State=DOWN")
    options = ["--slurm-time", "20", "--slurm-partition", "urgent", "--slurm-job-name", "my eval", "--gpus", "2"]
    words = [
        "submit",
        *options,
        "--output",
        "o",
        "--snapshot",
        "agent.py",
        "--",
        sys.executable,
        "./agent.py",
        "o",
        *ODD,
    ]
    try:
        assert project.cli(*words).exit_code == 0
        (slurm_id,) = slurm.jobs()
        shown = slurm.show(slurm_id)
        project.write("agent.py", "raise SystemExit(1)")
    finally:
        slurm.run("scontrol", "update", "PartitionName=urgent", "State=UP")
    assert (shown["TimeLimit"], shown["Partition"], shown["TresPerNode"][-5:]) == ("00:20:00", "urgent", "gpu:2")
    assert slurm.jobs()[slurm_id]["name"] == "my eval"
    slurm.drain()
    assert json.loads(project.read("o/seen.json")) == ODD
    assert "translated" in project.read(f"o/slurm-{slurm_id}.log")
    assert "#SBATCH --time=00:20:00" in project.read("o/script.sh")
    assert list(project.cli("results", "o", "--json").json.values()) == [{"BLEU": 27.5, "AL": 3.25}]
    assert project.cli(*words).exit_code == 0
    assert len(slurm.jobs(every=True)) == 1


def test_submit_runs_locally_too_and_a_failed_command_can_be_resumed(project):
    assert project.cli("submit", "executor=local", "--output", "o", "--", "test", "-e", "fixed").exit_code == 1
    project.touch("fixed")
    outcome = project.cli("o")
    assert outcome.exit_code == 0
    assert "scores.tsv" not in outcome.stderr
    assert project.states("o") == {"test": "done"}


def test_two_commands_without_an_output_directory_keep_apart(project):
    for name in ("a", "b"):
        assert project.cli("submit", "executor=local", "--", "touch", name).exit_code == 0
    assert project.exists("a")
    assert project.exists("b")


def test_the_users_own_script_is_not_overwritten(project):
    project.write("o/script.sh", "mine")
    assert "left alone" in project.cli("submit", "executor=local", "--output", "o", "--", "true").stderr
    assert project.read("o/script.sh") == "mine"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["python", "x.py"], "takes a command after --"),
        (["--slurm-time", "soon", "--", "true"], '--slurm-time: "soon" is not a time'),
        (["--gpus", "-", "--", "true"], "--gpus"),
        (["--slurm-job-name", "a\n#SBATCH -p x", "--", "true"], "line break"),
        (["--snapshot", "x.py", "--", "true"], "does not name this file"),
        (["--snapshot", "x.py", "executor=local", "--", "cat", "x.py"], "x.py does not exist"),
    ],
)
def test_a_wrong_submit_is_refused_and_leaves_nothing(project, words, message):
    refused = project.cli("submit", *words)
    assert refused.exit_code == 2
    assert message in refused.stderr
    assert not project.exists("runs")
