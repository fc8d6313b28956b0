import pytest

from tests.support.planning import planned
from tests.support.project import Project

SWEEP = """
    vars: {lr: 1, unused: 1}
    axes: {n: [1], m: [1]}
    stages:
      a:
        over: [n, m]
        run: x ${lr} ${out.o} ${job.id} ${job.dir} ${job.python} ${sweep.root}/data
        env: {A: 1, B: "${sweep.root}"}
        setup: y
        cwd: w
        config: {p: 1, q: "${job.dir}", r: "${out.o}"}
        outputs: {o: "o${n}", p: "${job.dir}/p"}
      b: {after: a, run: [x, "${parent.a.o}", "${parent.a.p}"]}
    """


def fingerprints(project, sweep, *overrides):
    return [job.fingerprint for job in planned(project, sweep, *overrides).values()]


@pytest.mark.parametrize(
    "change", ["lr=1.0", "n=2", "a.run=z", "a.env.A=2", "a.setup=z", "a.cwd=z", "a.config.p=2", "a.outputs.o=z"]
)
def test_a_change_of_definition_reaches_the_descendants(project, change):
    override = f"sweep.stages.{change}" if change.startswith("a.") else change
    assert not {*fingerprints(project, SWEEP)} & {*fingerprints(project, SWEEP, override)}


@pytest.mark.parametrize(
    "change",
    [
        *("unused=2", "run_dir=elsewhere", "executor.gpus=[0]", "sweep.root=moved", "sweep.root=it is moved"),
        *(f"sweep.stages.a.{x}" for x in ("retries=3", "resources.gpus=2", "id=z", "max_parallel=1", "inputs=[i]")),
        *("sweep.stages.a.over=[m,n]", "sweep.stages.a.success=outputs"),
    ],
)
def test_how_and_where_a_job_runs_does_not_count(project, change):
    assert fingerprints(project, SWEEP) == fingerprints(project, SWEEP, change)


def test_key_order_does_not_count(project):
    swapped = SWEEP.replace('A: 1, B: "${sweep.root}"', 'B: "${sweep.root}", A: 1')
    swapped = swapped.replace('p: 1, q: "${job.dir}"', 'q: "${job.dir}", p: 1')
    assert fingerprints(project, SWEEP) == fingerprints(project, swapped)


@pytest.mark.parametrize("name", ["moved", "é it's moved"])
def test_a_project_can_be_moved(project, tmp_path, name):
    assert fingerprints(project, SWEEP) == fingerprints(Project(tmp_path / name), SWEEP)


def test_a_fan_in_keeps_its_outline_when_it_gains_parents(project):
    one, two = planned(project, SWEEP)["b"], planned(project, SWEEP, "n=1,2")["b"]
    assert (one.outline == two.outline, one.fingerprint == two.fingerprint) == (True, False)
