import math

import pytest

from launcher.errors import Refusal
from launcher.results.metrics import find, numbers
from launcher.results.readers import read_output


@pytest.fixture
def read(tmp_path):
    def read(name, text, encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return read_output(str(tmp_path / name))

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.json", '{"step": 2, "val": {"loss": 1e-4}, "ok": true, "note": "7"}'),
        ("m.out", '{"step": 2, "val.loss": 0.0001}'),
        ("m.json", '[{"step": 1, "val": {"loss": 0.5}}, {"step": 2, "val": {"loss": 1e-4}}]'),
        ("m.json", '{"step": 1, "val": {"loss": 1e-4}}\n{"step": 2}\n'),
        ("m.jsonl", '{"step": 1, "val": {"loss": 1e-4}}\r\n\r\n{"step": 2, "val": {"loss": null}}\r\n'),
        ("m.NDJSON", '{"step": 2, "val": {"loss": 1e-4}}'),
        ("m.yaml", "step: 2\nval: {loss: 1e-4}\nok: true\nnote: '7'\ntime: 12:00:00\n"),
        ("m.csv", ",step,val.loss,ok\n0,0,0.5,True\n1,1,1e-4,True\n2,2,,True\n"),
        ("m.csv", "step;val.loss\n2;0,0001\n"),
        ("m.tsv", "step\tval.loss\n1\t0.5\nstep\tval.loss\n2\t1E-04\n"),
    ],
)
def test_every_format_gives_the_last_value_of_each_number(read, name, text, encoding):
    content = read(name, text, encoding)
    assert numbers(content) == {"step": 2, "val.loss": 0.0001}
    assert type(find(content, "step")) is int
    assert find(content, "val.loss") == 0.0001


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("m.json", '{"a": NaN, "b": -Infinity}'),
        ("m.json", '{"a": NaN, "b": -' + "9" * 5000 + "}"),
        ("m.yml", "a: .nan\nb: -.inf"),
        ("m.csv", "a,b\n0.5,1\nnan,-inf"),
    ],
    ids=["json", "huge", "yaml", "csv"],
)
def test_a_run_that_diverged_is_not_given_an_earlier_value(read, name, text):
    found = numbers(read(name, text))
    assert math.isnan(found["a"])
    assert found["b"] == -math.inf


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("ap.0.5.box", 1),
        ("curve.1", 20),
        ("curve.-1", 30),
        ("curve[0]", 10),
        ("log.loss", 5),
        ("log.0.loss", 4),
        ("curve.3", None),
        ("ap.box", None),
    ],
)
def test_paths_reach_into_lists_and_dotted_keys(path, value):
    content = {"ap": {"0.5": {"box": 1}}, "curve": [10, 20, 30], "log": [{"loss": 4}, {"loss": 5}, {"lr": 6}]}
    assert find(content, path) == value


def test_only_short_lists_become_columns():
    content = {"pair": [1, 2], "curve": list(range(11)), "matrix": [[1] * 4] * 4}
    assert numbers(content) == {"pair.0": 1, "pair.1": 2}


def test_two_values_with_one_path_are_both_kept():
    assert numbers({"a.b": 1, "a": {"b": 2}}) == {"a.b": 1, "a.b_": 2}


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("m.json", " \n", "m.json: the file is empty"),
        ("m.jsonl", '{"a": 1}\n{"a": \n', "m.jsonl:2: not valid JSON"),
        ("m.json", "[" * 100_000, "nested"),
        ("m.json", '{"a":' * 60 + "1" + "}" * 60, "nested"),
        ("m.yaml", "[" * 100 + "]" * 100, "nested"),
        ("m.txt", "iou: 0.5", "JSON Lines .*YAML .*CSV .*TSV"),
        ("m.txt", "2024-05-01", "JSON Lines"),
        ("m.json", "0.5.1", "not valid JSON"),
    ],
    ids=lambda value: value[:20],
)
def test_unreadable_files_say_why(read, name, text, words):
    with pytest.raises(Refusal, match=words):
        numbers(read(name, text))
