"""10,000 jobs in three stages, beside Snakemake with its faster, greedy scheduler."""

import shutil
from pathlib import Path

from benchmarks import studies
from benchmarks.measure import LAUNCHER, Rows, fresh, medians, timed

SNAKEMAKE = ["snakemake", "--cores", "4", "--scheduler", "greedy"]


def measure(scratch: Path, repeats: int) -> Rows:
    new, done = (fresh(scratch / name, studies.three_stages(10_000)) for name in ("new", "done"))
    timed([LAUNCHER, "s.yaml", "executor.cpus=4"], done)
    timed([*SNAKEMAKE, "--touch", "--forceall"], theirs := shutil.copytree(done, scratch / "theirs"))  # for its records
    took = medians(
        {
            "plan": lambda: timed([LAUNCHER, "plan", "s.yaml"], new),
            "dry run": lambda: timed([*SNAKEMAKE, "--dry-run"], new),
            "launch": lambda: timed([LAUNCHER, "s.yaml"], done),
            "snakemake": lambda: timed(SNAKEMAKE, theirs),
            "status": lambda: timed([LAUNCHER, "status", "runs/s"], done),
        },
        repeats,
    )
    for work, ours, peer in (
        ("`plan` of 10,000 jobs", "plan", "dry run"),
        ("a launch with all of them done", "launch", "snakemake"),
    ):
        yield work, f"{took[peer] / took[ours]:.1f}x faster than Snakemake ({took[ours]:.2f} s, {took[peer]:.1f} s)"
    yield "`status RUN_DIR` of them", f"{took['status'] / took['plan']:.2f}x that `plan` ({took['status']:.2f} s)"
