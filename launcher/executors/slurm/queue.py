"""What Slurm says of its jobs and of itself."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Collection
from typing import NamedTuple

from launcher.executors.slurm.commands import SlurmError, run

# Any state that is not listed here counts as alive, as newer versions add states.
FINAL = frozenset(
    {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "BOOT_FAIL", "DEADLINE", "PREEMPTED"}
)
_WAITING = ("PENDING", "REQUEUE", "SPECIAL_EXIT", "RESV_DEL_HOLD")


class Row(NamedTuple):
    id: str  # 123, or 123_4 for an array's element
    record: str  # the controller's record of it, which unsplit elements share
    state: str
    started: int | None
    ended: int | None
    reason: str
    script: str  # the batch script's file name

    @property
    def alive(self) -> bool:
        return self.state not in FINAL

    @property
    def waiting(self) -> bool:
        return self.state.startswith(_WAITING)


def read_queue(users: Collection[int] = ()) -> dict[str, Row]:
    """Every job of `users` that the controller still remembers, in one call."""
    whose = ",".join(map(str, sorted(users or [os.getuid()])))
    return parse_queue(run("squeue", "-h", "-a", "-r", "-t", "all", "-u", whose, "-o", "%i|%A|%T|%S|%e|%r|%o").stdout)


def parse_queue(text: str) -> dict[str, Row]:
    rows = {}
    for line in text.split("\n"):
        fields = line.strip().split("|", 6)
        if len(fields) == 7 and re.fullmatch(r"[0-9]+(_[0-9]+)?", fields[0]):
            started, ended = (int(f) if re.fullmatch(r"[0-9]{1,12}", f) else None for f in fields[3:5])
            rows[fields[0]] = Row(
                fields[0], fields[1], fields[2], started, ended, fields[5], os.path.basename(fields[6])
            )
    return rows


def final_states(ids: Collection[str], since: float) -> dict[str, str]:
    """From accounting, which may be off, late or wrong, and so only ever names a cause."""
    arrays = sorted({name.partition("_")[0] for name in ids})[:5000]
    start = time.strftime("%FT%T", time.localtime(since - 60))  # job ids are reused
    try:
        text = run("sacct", "-n", "-X", "-P", "-S", start, "-j", ",".join(arrays), "-o", "JobID,State,ExitCode").stdout
    except SlurmError:
        return {}
    found = re.findall(r"^([0-9_]+)\|([A-Z_]+)", text, re.M)
    return {name: state for name, state in found if name in ids and state in FINAL}


def max_array_size() -> int:
    """0 where arrays are switched off."""
    found = re.search(r"^MaxArraySize\s*=\s*([0-9]+)", config := run("scontrol", "show", "config").stdout, re.M)
    tasks = re.search(r"max_array_tasks=([0-9]+)", config)
    return min(int(limit[1]) for limit in (found, tasks) if limit) if found else 1001


def partition_limits() -> dict[str, str]:
    """Each partition's MaxTime, as Slurm writes it."""
    text = run("scontrol", "-a", "-o", "show", "partition").stdout
    return dict(re.findall(r"^PartitionName=(\S+) .*?\bMaxTime=(\S+)", text, re.M))
