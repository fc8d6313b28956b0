import itertools
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from launcher.errors import Refusal
from tests.support.planning import commands, parents, planned, refusal

AXES = {"a": ["1", "2"], "b": ["x", "y", "z"], "c": ["p"]}
overs = st.lists(st.sampled_from(list(AXES)), unique=True)


def pair(after, run="x", parent="", child="over: [n]"):
    return f"""
        axes: {{n: [1, 2], s: [a, b]}}
        stages:
          p: {{over: [n, s], run: x, vars: {{m: {{k: "${{s}}"}}}}, outputs: {{o: "o${{n}}${{s}}"}}, {parent}}}
          c:
            {child}
            after: {after}
            run: {run}
        """


def chain(rounds, run, more=""):
    return f"""
        axes:
          round: ${{range:{rounds}}}
        stages:
          t:
            over: [round]
            after: {{stage: t, at: {{round: "${{calc:'round - 1'}}"}}, optional: true, default: {{o: start, sum: 0}}}}
            vars: {{sum: "${{calc:'parent.t.sum + round'}}"}}
            run: {run}
            outputs: {{o: "o${{round}}"}}
          {more}
        """


@settings(max_examples=120)
@given(overs, overs, st.booleans(), st.booleans(), st.booleans(), st.sampled_from([None, "x", ["z", "x"]]))
def test_joins_agree_with_a_naive_join(project, upper, lower, takes_all, optional, thinned, at):
    at = {"b": at} if at and "b" in upper else {}
    thinned = thinned and "a" in upper
    after = {"stage": "p", "all": takes_all, "optional": optional, "at": at}
    stages = {"c": {"over": lower, "after": after, "run": ["x"]}, "p": {"over": upper, "run": ["x"]}}
    stages["p"]["when"] = "a != '2'" if thinned else None

    def points(over):
        return [dict(zip(over, values, strict=True)) for values in itertools.product(*map(AXES.get, over))]

    def fits(parent, child):
        wanted = {axis: [value] for axis, value in child.items() if not takes_all} | at
        return all(value in wanted.get(axis, [value]) for axis, value in parent.items())

    kept = [point for point in points(upper) if not (thinned and point["a"] == "2")]
    expected = {
        "_".join(["c", *child.values()]): {"_".join(["p", *p.values()]) for p in kept if fits(p, child)}
        for child in points(lower)
    }
    unrelated = upper and lower and not (set(upper) & set(lower) or at or takes_all)
    if unrelated or not (optional or all(expected.values())):
        with pytest.raises(Refusal, match=r"share no axis|finds no p job"):
            planned(project, {"axes": AXES, "stages": stages})
        return
    found = parents(project, {"axes": AXES, "stages": stages})
    assert {name: set(after) for name, after in found.items() if name[0] == "c"} == expected
    assert all(list(found).index(parent) < index for index, after in enumerate(found.values()) for parent in after)


@pytest.mark.parametrize(
    ("after", "value", "words"),
    [
        ("p", "parent.p.o", "o2a o2b"),
        ("p", "parent.p.s", "a b"),
        ("p", "parent.p.m.k", "a b"),
        ("p", "parent.p.o.1", "o2b"),
        ("p", "parent.p.m[0].k", "a"),
        ("p", "calc:'len(parent.p.o)'", "2"),
        ("{stage: p, all: true}", "parent.p.o", "o1a o1b o2a o2b"),
        ("{stage: p, at: {s: b}, as: q}", "parent.q.o", "o2b"),
        ("{stage: p, at: {s: b}}", "parent.p.m.k", "b"),
        ("{stage: p, at: {n: 1.0, s: [b, a]}}", "parent.p.o", "o1b o1a"),
        ("{stage: p, at: {n: '${range:1,3}', s: a}}", "parent.p.o", "o1a o2a"),
        ("{stage: p, at: {n: '${calc:[1, 2]}', s: a}}", "parent.p.o", "o1a o2a"),
        ("{stage: p, at: {n: '${sweep.axes.n}', s: a}}", "parent.p.o", "o1a o2a"),
        ("{stage: p, at: {n: 9, s: a}, optional: true, default: none}", "parent.p.o", "none"),
        ("{stage: p, at: {n: 9}, optional: true, default: {m: {k: z}}}", "parent.p.m.k", "z"),
        ("{stage: p, at: {n: 9}, optional: true}", "parent.p.o", ""),
    ],
)
def test_a_child_reads_its_parents_values(project, after, value, words):
    assert commands(project, pair(after, f"x ${{{value}}}"))[-1] == f"x {words}".strip()


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        (pair("pp"), r':7: stages.c.after: no stage is named "pp". Did you mean "p"'),
        (pair("{stage: p, at: {m: 1}}"), r':7: stages.c.after.at.m: .* no axis "m"'),
        (pair("{stage: p, optinal: true}"), r'Did you mean "optional"'),
        (pair("[p, p]"), r'Rename one with "as"'),
        (pair("p", child="over: [{k: [1]}]"), r"share no axis.*all: true"),
        (pair("p", parent="when: n < 2"), r":7: .*c \(n=2\) finds no p job with n=2.*optional"),
        (pair("p", parent="after: c"), r"cycle: p .* -> c .* -> p"),
        (pair("c"), r"cycle"),
        (pair("p", "x ${parent.p.oo}"), r':8: stages.c.run: .*Did you mean "o"'),
        (pair("p", "x ${parent.q.o}"), r'no parent "q"'),
        (pair("{stage: p, at: {n: 9, s: a}, optional: true}", "x ${parent.p.o}"), r'Give this entry a "default"'),
    ],
)
def test_a_mistake_in_after_is_explained(project, sweep, message):
    assert re.search(message, refusal(project, sweep))


def test_any_marks_the_parents_that_need_only_end(project):
    job = planned(project, pair("[{stage: p, any: true}, {stage: p, at: {s: a}, as: q}]"))["c_1"]
    assert (job.after, job.after_any) == (("p_1_a", "p_1_b"), ("p_1_b",))


def test_a_stage_chains_to_itself(project):
    assert commands(project, chain(3, "x ${parent.t.o} ${sum}")) == ["x start 0", "x o0 1", "x o1 3"]


@pytest.mark.parametrize("run", ["x ${sum} ${job.id}", "x"])
@pytest.mark.parametrize("rounds", ["2000", "1999,-1,-1"])
def test_a_chain_can_be_thousands_deep(project, rounds, run):
    last = 'z: {after: {stage: t, at: {round: 1999}}, run: "x ${parent.t.sum} ${job.id}"}'
    assert commands(project, chain(rounds, run, last))[-1] == "x 1999000 z"


def test_two_stages_can_take_turns_for_many_rounds(project):
    sweep = """
        axes: {r: "${range:400}"}
        stages:
          a:
            over: [r]
            after: {stage: b, at: {r: "${calc:'r - 1'}"}, optional: true, default: 0}
            vars: {n: "${calc:'parent.b.n + 1'}"}
            run: x
          b: {over: [r], after: a, vars: {n: "${calc:'parent.a.n + r'}"}, run: x}
          z: {after: {stage: b, at: {r: 399}}, run: "x ${parent.b.n}"}
        """
    assert commands(project, sweep)[-1] == f"x {400 + sum(range(400))}"


SWITCHED = """
    vars: {clean: true}
    axes: {n: [1, 2]}
    stages:
      get: {over: [n], run: x}
      clean: {over: [n], after: get, enabled: "${clean}", run: x, outputs: {o: "c${n}"}}
      check: {over: [n], after: clean, run: x}
      sum: {after: check, run: x}
      fit: {over: [n], after: {stage: clean, optional: true, default: raw}, run: "x ${parent.clean.o}"}
    """


def test_a_disabled_stage_takes_its_descendants_along_except_across_an_optional_edge(project):
    assert parents(project, SWITCHED)["fit_2"] == ["clean_2"]
    assert parents(project, None, "clean=no") == {"get_1": [], "get_2": [], "fit_1": ["get_1"], "fit_2": ["get_2"]}
    assert commands(project, None, "clean=0")[-1] == "x raw"


def test_enabled_may_differ_between_jobs(project):
    found = parents(project, SWITCHED, "clean=${calc:'n == 1'}")
    assert (found["sum"], found["fit_1"], found["fit_2"]) == (["check_1"], ["clean_1"], ["get_2"])
