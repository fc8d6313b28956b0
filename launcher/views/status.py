"""Where a sweep stands, for people and for programs."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Collection
from typing import Any

from launcher.errors import count
from launcher.files.text import shown
from launcher.launch.picture import STATES, Standing
from launcher.launch.progress import summary
from launcher.rundir.history import History
from launcher.rundir.records import Record
from launcher.views.text import columns, duration, log_end, printable

_MOST_LISTED = 20
_MOST_LOGS = 10


def document(standings: Collection[Standing], history: History) -> dict[str, Any]:
    jobs = []
    for job, state, reason in standings:
        record, last = history.records.get(job.id), history.last(job.id)
        jobs.append(
            {
                "id": job.id,
                "stage": job.stage,
                "state": state,
                "attempts": sum(n > 0 and a.outcome != "requeued" for n, a in record.attempts.items()) if record else 0,
                "exit_code": last and last.exit_code,
                "reason": reason or (last and last.reason) or None,
                "log": history.layout.log(job.id),
                "slurm_id": _slurm_id(record) if record else None,
            }
        )
    counts = Counter(standing.state for standing in standings)
    return {"counts": {state: counts[state] for state in STATES if counts[state]}, "jobs": jobs}


def _slurm_id(record: Record) -> str | None:
    last, ticket = record.last, record.ticket
    return ticket.slurm_id if ticket and (not last or last.on_slurm or last.number < ticket.waiting.number) else None


def stage_table(standings: Collection[Standing]) -> str:
    stages: dict[str, Counter[str]] = {}
    for job, state, _ in standings:
        stages.setdefault(job.stage, Counter())[state] += 1
    total = sum(stages.values(), Counter[str]())
    states = ["done", *(state for state in STATES if total[state] and state != "done")]
    rows = [
        [name, *(f"{n:,}" for n in (c.total(), *map(c.__getitem__, states)))]
        for name, c in [*stages.items(), ("all", total)]
    ]
    return columns([["stage", "jobs", *states], *rows])


def overview(standings: Collection[Standing], history: History) -> str:
    lines = [stage_table(standings)]
    for state in ("running", "failed", "changed", "cancelled"):
        these = [standing for standing in standings if standing.state == state]
        lines += [f"\n{state}:"] * bool(these)
        for job, _, reason in these[:_MOST_LISTED]:
            last = history.last(job.id)
            if state == "running" and last and last.started:
                indices = ",".join(gpu for gpu in last.gpus if gpu.isdecimal()) or ",".join(last.gpus)
                where = f"on {last.process.host}, Slurm job {last.slurm_id}" if last.slurm_id and last.process else ""
                reason = (
                    f"for {duration(time.time() - last.started)} {where or reason or (indices and f'on GPU {indices}')}"
                )
            log = f"  ({shown(history.layout.log(job.id))})" if state == "failed" else ""
            lines.append(f"  {job.id}  {reason if reason != state else ''}{log}".rstrip())
        lines += [f"  and {len(these) - _MOST_LISTED:,} more"] * (len(these) > _MOST_LISTED)
    if waits := Counter(reason or "submitted" for _, state, reason in standings if state == "queued"):
        lines += [
            "\nqueued:",
            *(f"  {count(number, 'job')}: {reason}" for reason, number in waits.most_common(_MOST_LISTED)),
        ]
    return printable("\n".join(lines))


def ending(standings: Collection[Standing], history: History) -> str:
    """What a run closes with: each failure's cause, the end of its log and the log's path, then the counts."""
    lines = []
    blocked = Counter(reason for _, state, reason in standings if state == "blocked")
    for index, (job, _, reason) in enumerate(standing for standing in standings if standing.state == "failed"):
        log, below = history.layout.log(job.id), blocked[f"{job.id} failed"]
        lines.append(f"\n{job.id} failed: {reason}" + (f"; this blocks {count(below, 'job')}" if below else ""))
        lines += [f"  | {line}" for line in (log_end(log) if index < _MOST_LOGS else ())]
        lines.append(f"  log: {shown(log)}")
    ran = (history.last(job.id) for job, state, _ in standings if state == "done")
    remarks = [a for a in ran if a and a.number and a.reason and history.latest and a.launch == history.latest.number]
    lines += [f"\n{a.job} is done, but {a.reason}. To run it afresh: --redo {a.job}" for a in remarks[:_MOST_LOGS]]
    if remarks[_MOST_LOGS:]:
        lines.append(f"\nThe like holds for {count(len(remarks) - _MOST_LOGS, 'more job')}; status --json has them.")
    return printable("\n".join([*lines, "", summary(Counter(standing.state for standing in standings))]))
