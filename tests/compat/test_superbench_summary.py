import json

import pytest

from launcher.compat.superbench.outputs import summarize
from tests.support.project import REPOSITORY


def entry(name="b", op=None, **result):
    return json.dumps([{"name": name, "result": result, "reduce_op": dict.fromkeys(result, op)}])


@pytest.fixture
def summary(project):
    def make(files, version=None):
        for name, text in files.items():
            project.write(f"o/nodes/n/benchmarks/{name}{'/results.json' * (not name.endswith('.jsonl'))}", text)
        if version:
            project.write("o/sb.config.yaml", f"version: {version}\n")
        return summarize(str(project.path / "o"), str(project.path / "none"))["n"]

    return make


def test_the_summary_is_that_of_superbenchs_runner(project):
    case = json.loads((REPOSITORY / "tests/support/rank-merge.json").read_text())
    for name, text in case["files"].items():
        project.write(f"o/{name}", text)
    outcome = project.cli("superbench", "--summarize", "o")
    assert outcome.exit_code == 0 and "broken/rank0/results.json:1: not valid JSON" in outcome.stderr
    assert list(map(json.loads, project.lines("o/results-summary.jsonl"))) == case["summary"]
    for line in case["summary"]:
        assert json.loads(project.read(f"o/nodes/{line.pop('node')}/results-summary.json")) == line


def test_a_missing_rank_shifts_no_number_and_back_ups_are_not_read(summary, caplog):
    files = {f"b/rank{rank}": entry(x=[rank]) for rank in (0, 2, 10)}
    files |= {"b/rank0.bak1": entry(x=[99]), "b.prev-1/rank1": entry(x=[99])}
    assert summary(files) == {"b/x:0": 0, "b/x:2": 2, "b/x:10": 10}
    assert "no results from ranks 1, 3, 4" in caplog.text


@pytest.mark.parametrize(
    ("second", "expected", "warning"),
    [
        (entry(op="max", x=[9, 9]), {"b/0/x": 1, "b/1/x": 2}, 'an earlier rank gave it the reduce_op "sum"'),
        (entry(op="median", x=[9, 9]), {"b/0/x": 1, "b/1/x": 2}, 'unknown reduce_op "median"'),
        (entry(op="sum", x=[9]), {"b/0/x": 10}, "lacks ranks or runs"),
        (entry(op="sum", x=[9, "n/a"]), {"b/0/x": 10}, "not a number"),
        ('[{"name": 3}, [], null]', {"b/0/x": 1, "b/1/x": 2}, "an entry is left out"),
    ],
)
def test_what_cannot_be_reduced_is_named(summary, caplog, second, expected, warning):
    assert summary({"b/rank0": entry(op="sum", x=[1, 2]), "b/rank1": second}) == expected
    assert warning in caplog.text


@pytest.mark.parametrize("version", ["v0.3", "v0.12"])
def test_keys_follow_the_version_and_every_benchmarks_samples_count(summary, version):
    def sample(second, value):
        keys = ("gpu_temperature:0", "gpu_power:0", "gpu_power_limit:0", "gpu_remap_none:0", "cpu_usage")
        return json.dumps({"time": f"2024-01-02 03:04:0{second}"} | dict.fromkeys(keys, value)) + "\n"

    files = {"a_models/rank0": entry("a_models/m", x=[1]), "a_models/rank0/monitor.jsonl": sample(2, 9) + sample(3, 5)}
    found = summary(files | {"z/rank0/monitor.jsonl": sample(1, 1) + '{"time": "20'}, version)
    monitored = {"gpu_temperature:0": 9, "gpu_power_limit:0": 1, "gpu_remap_none:0": 5}
    later = {"a_models/m/x": 1} | {f"monitor/{k}": v for k, v in (monitored | {"gpu_power:0": 9}).items()}
    assert found == (later if version == "v0.12" else {"a_models/m/x:0": 1} | monitored)
