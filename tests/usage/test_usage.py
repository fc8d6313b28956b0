import json
import sys

import pytest

from tests.support.project import hold, wait_for

WORK = "import os, time; x = bytearray(b'x') * (300 << 20)\nwhile time.process_time() < 0.5: pass\n"


def samples(project, job="job"):
    return [json.loads(line) for line in project.lines(f"runs/s/monitor/{job}/monitor.jsonl")]


@pytest.mark.parametrize("executor", ["local", "slurm"])
def test_time_memory_and_gpu_readings_are_measured(project, gpus, executor, request):
    if executor == "slurm":
        request.getfixturevalue("slurm")
    gpus(*["gpu used=1000 util=70 temp=61 power=250 ecc=3 ecc_bad=1"] * 4)
    code = WORK + f"os.system({hold()!r})"
    project.sweep(run=[sys.executable, "-c", code], resources={"gpus": 1, "mem": "1G", "time": "1h"})
    launcher = project.start(f"executor={executor}", "executor.monitor=0.2", "--wait")
    wait_for(lambda: any(sample["mem_mib"] > 300 for sample in samples(project)))
    project.touch("go")
    assert launcher.wait().exit_code == 0
    found = project.cli("usage", "runs/s", "--json").json
    [attempt], [stage] = found["attempts"], found["stages"]
    assert 0.45 < attempt["cpu_s"] <= attempt["wall_s"] * 2
    assert 300 < attempt["mem_peak_mib"] < 400
    keys = (
        "gpu_mem_peak_mib",
        "gpu_utilisation",
        "gpu_temperature",
        "gpu_power_w",
        "gpu_corrected_ecc",
        "gpu_uncorrected_ecc",
    )
    assert [attempt[key] for key in keys] == [1000, 70, 61, 250, 3, 1]
    assert found["gpu_hours"] == {"used": pytest.approx(attempt["wall_s"] / 3600), "lost": 0}
    assert (stage["asked"]["mem_mib"], stage["used"]["mem_mib"]) == (1024, attempt["mem_peak_mib"])
    assert "M / 1.0G" in project.cli("usage", "runs/s").stdout


def test_hours_count_each_gpu_and_fraction_and_what_failures_lost(project, gpus):
    gpus("gpu", "gpu")
    stages = {
        "two": {"run": "test $LAUNCHER_ATTEMPT = 2", "retries": 1, "resources": {"gpus": 2}},
        "half": {"run": "true", "resources": {"gpus": 0.5}},
        "none": {"run": "false"},
    }
    project.sweep({"stages": stages})
    project.launch()
    found = project.cli("usage", "runs/s", "--json").json
    assert [round(3600 * a["gpu_hours"] / a["wall_s"], 3) for a in found["attempts"]] == [2, 2, 0.5, 0]
    assert found["gpu_hours"]["lost"] == found["attempts"][0]["gpu_hours"]
    assert project.cli("status", "runs/s", "--json").json["gpu_hours"] == found["gpu_hours"]


@pytest.mark.parametrize("off", [True, False])
def test_sampling_can_be_off_or_broken(project, off):
    project.sweep(run=[sys.executable, "-c", WORK + "time.sleep(0.3)"])
    if not off:
        project.write("runs/s/format.json", '{"format": 1}')
        project.touch("runs/s/monitor")
    project.succeed(*["executor.monitor=false"] * off)
    assert not (project.path / "runs/s/monitor").is_dir()
    assert project.cli("usage", "runs/s", "--json").json["attempts"][0]["cpu_s"] > 0.45
