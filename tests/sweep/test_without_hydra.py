"""Plain configs and overrides are read without importing Hydra, and as Hydra would read them."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launcher.errors import Place
from launcher.files.packaged import packaged
from launcher.sweep import grammar
from launcher.sweep.compose import plain_defaults
from launcher.sweep.defaults import resolve
from launcher.sweep.overrides import parse_override
from launcher.sweep.sources import Repository, Source


@pytest.mark.parametrize("header", ["", "# @package _global_\n", "# @package other\n", "defaults: [_self_]\n"])
def test_the_files_are_those_that_hydra_would_choose(project, header):
    for name in ("sweep/a.b", "sweep/deep/c", "executor/mine"):
        project.write(f"conf/{name}.yaml", header + "x: 1\n")
    repository = Repository([Source(str(project.path / "conf")), Source(packaged("conf"))])
    executors = ([], *([f"executor={name}"] for name in ("slurm", "mine", "submitit")), ["~executor"])
    sweeps = ([], *([f"+sweep={name}"] for name in ("p1", "end_to_end", "a.b", "a.b.yaml", "deep/c", "[p1,a.b]")))
    answered = 0
    for executor, sweep in itertools.product(executors, sweeps):
        choices = [parse_override(word) for word in executor + sweep]
        if plain := plain_defaults(repository, "config", choices):
            assert plain == resolve(repository, "config", choices, skip_missing=False)
            answered += 1
    assert answered >= 6


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.text(st.sampled_from(' \t\n,[]{}()"$:=#é') | st.characters(exclude_categories=["Cs"], exclude_characters="'\\"))
)
def test_quoted_text_is_what_hydras_grammar_makes_of_it(text):
    ours, theirs = parse_override(f"a='{text}'").value, grammar.parse("", "a", f"'{text}'", Place("test")).value
    assert (ours.text, ours.quoted) == (theirs.text, theirs.quoted)


def test_a_plain_launch_imports_nothing_heavy(project):
    project.sweep(run="true")
    project.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = {line.rpartition("|")[2].strip() for line in project.succeed("executor.cpus=1").stderr.splitlines()}
    assert "yaml" in imported and not imported & {"hydra", "omegaconf", "pandas", "submitit", "numpy"}
