"""+sweep=end_to_end, as the supervisor script that it replaces was used."""

import json

import pytest

from tests.support.project import hold, wait_for

SWEEP = "+sweep=end_to_end"
IDLE = ["gpu"] * 8
# The user's two programs. They note each call, and fail or hold when told to.
PROGRAM = f"""
step=$1; [ $1 = --data ] && step=train
name=$step; [ $step = build ] && name=build_$5_of_$7
echo $name $CUDA_VISIBLE_DEVICES >> calls
test ! -e fail.$name || exit 1
[ -e holding ] && {{ {hold()}; }}
case $step in
    prepare) mkdir -p $3; touch $3/manifest.json;;
    build) mkdir -p $3/shard_$5; touch $3/shard_$5/part;;
    train) mkdir -p $4; touch $4/weights;;
esac
"""


@pytest.fixture
def real(project, gpus):
    gpus(*IDLE)
    project.write("build_dataset.py", PROGRAM)
    project.write("train.py", PROGRAM)
    project.env |= {"PROJECT_DIR": str(project.path), "FAST_DIR": str(project.path / "nvme"), "PYTHON": "bash"}
    return project


def calls(project):
    return [line.split()[0] for line in project.lines("calls")]


def test_the_demo_needs_no_gpu_and_learns_something(project):
    outcome = project.cli(SWEEP)
    assert (outcome.exit_code, "DEMO" in outcome.stdout, "12 done" in outcome.stdout) == (0, True, True), outcome
    assert json.loads(project.read("end_to_end-demo/training/metrics.json"))["mean_error_in_pixels"] < 3
    assert len(list((project.path / "end_to_end-demo/dataset").glob("shard_*/*.npy"))) == 800


def test_it_waits_for_every_gpu_and_refuses_a_second_copy(real, gpus):
    gpus(*IDLE[:7], "gpu used=3000")
    first = real.start(SWEEP, sweep=None)
    wait_for(lambda: "GPU 7 is busy" in first.text)
    second = real.cli(SWEEP)
    assert (second.exit_code, "another launcher" in second.stderr) == (2, True)
    assert not calls(real)
    gpus(*IDLE)
    assert first.wait().exit_code == 0
    assert calls(real)[:5] == ["prepare", "build_0_of_1", "merge", "validate", "prepare"]
    assert real.lines("calls")[-1] == "train 0,1,2,3,4,5,6,7"
    assert real.exists("dataset/shard_7/part")
    assert real.exists("training/weights")


@pytest.mark.parametrize(
    ("variables", "exit_code"), [({}, 2), ({"GPU_MEMORY_THRESHOLD_MIB": "4000"}, 0), ({"GPU_IDS": "0,1"}, 0)]
)
def test_it_fails_fast_when_told_not_to_wait(real, gpus, variables, exit_code):
    gpus(*IDLE[:7], "gpu used=3000")
    real.env |= {"WAIT_FOR_GPUS": "0", **variables}
    outcome = real.cli(SWEEP)
    assert outcome.exit_code == exit_code, outcome
    assert ("GPU 7 is busy" in outcome.stderr, not calls(real)) == (bool(exit_code),) * 2


def test_a_failed_smoke_test_stops_everything(real):
    real.touch("fail.validate")
    assert real.cli(SWEEP).exit_code == 1
    assert calls(real) == ["prepare", "build_0_of_1", "merge", "validate"]
    assert set(real.states("runs/end_to_end").values()) == {"failed", "blocked"}


def test_training_off_also_drops_the_copy_back(real):
    real.env |= {"START_TRAINING": "0", "RUN_SMOKE_TEST": "no"}
    assert real.cli(SWEEP).exit_code == 0
    assert sorted(real.states("runs/end_to_end")) == ["prepare", *(f"shard_{i}" for i in range(8))]
    assert not real.exists("dataset")


def test_after_one_failed_shard_only_it_and_its_descendants_run_again(real):
    real.touch("fail.build_3_of_8")
    assert real.cli(SWEEP).exit_code == 1
    before = len(calls(real))
    (real.path / "fail.build_3_of_8").unlink()
    assert real.cli(SWEEP).exit_code == 0
    assert calls(real)[before:] == ["build_3_of_8", "train"]
    assert real.exists("training/weights")


@pytest.mark.parametrize("variable", ["WAIT_FOR_GPUS", "START_TRAINING", "GPU_IDS", "GPU_MEMORY_THRESHOLD_MIB"])
def test_a_bad_setting_is_refused(real, variable):
    real.env[variable] = "maybe"
    outcome = real.cli(SWEEP)
    assert (outcome.exit_code, "maybe" in outcome.stderr, calls(real)) == (2, True, [])
