"""How `plan` and `status` grow with the number of jobs, and a very wide join."""

import os
import subprocess
import time
from pathlib import Path

from benchmarks import studies
from benchmarks.measure import LAUNCHER, Rows, environment, fresh, medians, timed


def _cost(words: list[str], folder: Path) -> tuple[float, float]:
    """Seconds, and the peak of memory in MB."""
    began = time.perf_counter()
    child = subprocess.Popen([LAUNCHER, *words], cwd=folder, env=environment(), stdout=subprocess.DEVNULL)
    _, child.returncode, usage = os.wait4(child.pid, 0)
    assert child.returncode == 0
    return time.perf_counter() - began, usage.ru_maxrss * 1024 / 1e6


def measure(scratch: Path, repeats: int) -> Rows:
    small, large = (fresh(scratch / str(jobs), studies.three_stages(jobs)) for jobs in (10_000, 100_000))
    for words in (["plan", "s.yaml"], ["status", "runs/s"]):
        for folder in (small, large) if "status" in words else ():
            timed([LAUNCHER, "s.yaml", "executor.cpus=4"], folder)
        took = medians({f.name: lambda f=f, words=words: _cost(words, f)[0] for f in (small, large)}, repeats)
        ratio, megabytes = took[large.name] / took[small.name], _cost(words, large)[1]
        yield (
            f"`{words[0]}` of 100,000 jobs",
            f"{ratio:.1f}x that of 10,000 ({took[large.name]:.1f} s), {megabytes:.0f} MB",
        )
    sweep = "stages: {a: {over: [{i: '${range:10000}'}], run: 'true'}, b: {after: a, run: 'echo ${parent.a.i} > all'}}"
    seconds = timed([LAUNCHER, "s.yaml", "executor.cpus=4"], folder := fresh(scratch / "wide", {"s.yaml": sweep}))
    yield (
        "a job with 10,000 parents",
        f"it got {len((folder / 'all').read_text().split()):,} values; {seconds:.0f} s in all",
    )


def million(scratch: Path, _: int) -> Rows:
    seconds, megabytes = _cost(["plan", "s.yaml"], fresh(scratch, studies.three_stages(1_000_000)))
    yield "`plan` of 1,000,000 jobs", f"{seconds:.0f} s, {megabytes:,.0f} MB"
