"""p1's graph with sleeps on 6 slots: how near the lower bound it ends, and how good the time left is at half time."""

import json
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks.measure import LAUNCHER, Rows, environment, fresh, medians, timed
from benchmarks.studies import P1_BOUND_S, P1_WITH_SLEEPS

COMMAND = [LAUNCHER, *P1_WITH_SLEEPS, "executor.gpus=0-5"]


def measure(scratch: Path, repeats: int) -> Rows:
    took = medians({"ours": lambda: timed(COMMAND, fresh(scratch, {}))}, repeats)["ours"]
    yield "p1's graph with sleeps, on 6 slots", f"{took / P1_BOUND_S:.3f}x the lower bound ({took:.2f} s)"
    errors = [_forecast_error(fresh(scratch, {}), took / 2) for _ in range(repeats)]
    yield (
        "its time left, as shown at half time",
        f"{statistics.median(errors):+.1%} off; at worst {max(errors, key=abs):+.1%}",
    )


def _forecast_error(scratch: Path, half_s: float) -> float:
    with subprocess.Popen(COMMAND, cwd=scratch, env=environment(), stdout=subprocess.DEVNULL):
        time.sleep(half_s)
        status = [LAUNCHER, "status", "p1-demo/runs/p1", "--json"]
        shown = json.loads(subprocess.check_output(status, cwd=scratch, env=environment()))["time_left_s"]
        asked = time.monotonic()
    return shown / (time.monotonic() - asked) - 1
