"""The status screen, through a real pseudo-terminal."""

import json

import pytest

from tests.support.project import hold, wait_for
from tests.support.terminal import Terminal


def test_ten_thousand_jobs_in_many_stages_fit_one_screen(project):
    stages = {f"stage_with_a_very_long_name_{n}": {"over": [{"i": "${range:330}"}], "after": "gate"} for n in range(30)}
    stages["bad"] = {"over": [{"i": "${range:70}"}], "run": "exit ${calc:'1 + i % 30'}"}
    stages["gate"] = {"over": [{"g": "${range:30}"}], "run": f"printf '漢字%.0s' {{1..99}}; {hold()}", "after": None}
    for name in stages:
        stages[name] |= {"after": {"stage": "gate", "all": True}} if name.startswith("stage") else {}
    project.sweep({"common": {"run": "true"}, "stages": stages})
    launcher = project.start("executor.cpus=40")
    wait_for(lambda: launcher.text.count("FAILED") == 70, 120, pause=0.3)
    terminal = Terminal(project, "status", "runs/s")
    assert terminal.wait() == 0
    text = terminal.text()
    assert text.startswith("s, in runs/s: driven by pid")
    for part in (
        "0 of 10,000 done",
        "running:",
        "漢",
        "failed:",
        "3 exit code 1  bad_0, bad_30, bad_60",
        "launcher why",
    ):
        assert part in text


@pytest.fixture
def study(project, gpus):
    gpus("gpu", "gpu")
    stages = {
        "quick": {"over": [{"i": [0, 1]}], "run": "test ${i} = 0"},
        "slow": {"run": rf"printf '10%%\r[red]50%%'; touch s; {hold()}", "resources": {"gpus": 2}},
    }
    project.sweep({"stages": stages})
    launcher = project.start()
    wait_for(lambda: project.exists("s") and "FAILED" in launcher.text and "DONE" in launcher.text)
    return project


def test_watch_follows_a_run_to_its_end(study):
    terminal = Terminal(study, "status", "runs/s", "--watch")
    wait_for(lambda: "slow  on GPU 0,1" in terminal.text() and "[red]50%" in terminal.text())
    assert f"quick  {'█' * 10}{'x' * 10}  1 done, 1 failed" in terminal.text()
    assert "green" in terminal.colours()
    study.touch("go")
    assert terminal.wait() == 0
    assert "2 of 3 done" in terminal.text()
    assert terminal.text().count("in runs/s") == 1
    assert not terminal.screen.cursor.hidden


def test_no_color_and_an_ascii_pipe(study):
    study.env["NO_COLOR"] = "1"
    terminal = Terminal(study, "status", "runs/s")
    assert (terminal.wait(), terminal.colours()) == (0, {"default"})
    study.env["PYTHONIOENCODING"] = "ascii"
    assert "##########xxxxxxxxxx" in study.cli("status", "runs/s").stdout


def test_time_left_is_simulated_from_measured_durations(project):
    stage = {"over": [{"i": list(range(7))}], "run": f"test ${{i}} = 0 || {{ touch s${{i}}; {hold()}; }}"}
    project.sweep({"stages": {"a": stage, "b": {"after": "a", "run": stage["run"].replace("${i}", "1")}}})
    project.succeed("--only", "a_0")
    record = project.path / "runs/s/attempts/a_0.1"
    start, end = map(json.loads, record.read_text().splitlines())
    record.write_text(f"{json.dumps(start | {'time': end['time'] - 1000})}\n{json.dumps(end)}\n")
    project.start("executor.max_jobs=2", "executor.cpus=2")
    wait_for(lambda: project.exists("s1") and project.exists("s2"))
    assert project.cli("status", "runs/s", "--json").json["time_left_s"] == pytest.approx(4000, abs=60)
    assert "left (a guess for b)" in project.cli("status", "runs/s").stdout


def test_with_no_sweep_it_lists_recent_runs_from_anywhere(project, tmp_path):
    assert "no recent runs" in project.cli("status").stdout
    project.sweep(run="false")
    project.launch(f"run_dir={tmp_path}/far")
    project.launch(f"run_dir={tmp_path}/deleted")
    (tmp_path / "deleted").rename(tmp_path / "elsewhere")
    assert project.cli("status").stdout.endswith(f"  {tmp_path}/far  1 failed\n")
    assert [run["counts"] for run in project.cli("status", "--json").json["runs"]] == [{"failed": 1}]
