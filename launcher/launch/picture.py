"""Every job's state, for the verbs that report."""

from __future__ import annotations

import functools
from typing import NamedTuple

from launcher.plan.job import Job, Plan
from launcher.plan.verdict import Action, Verdict, Wishes, decide
from launcher.rundir import outputs
from launcher.rundir.history import History

STATES = ("pending", "queued", "running", "done", "failed", "blocked", "cancelled", "changed")

_SETTLED = {Action.SKIP: "done", Action.ADOPT: "done", Action.ATTACH: "running", Action.ASK: "changed"}


class Standing(NamedTuple):
    job: Job
    state: str
    reason: str


def known_jobs(plan: Plan, history: History) -> dict[str, Job]:
    """The plan's jobs, then those of earlier launches, so that a narrower launch hides no work."""
    stages = {job.stage for job in plan.jobs.values()}
    jobs = dict(plan.jobs)
    for name, job in history.jobs.items():
        if name not in jobs and (last := history.last(name)) and (last.live or last.succeeded or job.stage in stages):
            jobs[name] = job
    return jobs


def successes(plan: Plan, history: History) -> dict[str, int]:
    """The successful attempt of each job whose work stands, whether or not its outputs are still there."""
    verdicts = decide(known_jobs(plan, history), history.records, lambda _: None, Wishes(adopt=False))
    return {name: history.records[name].success or 0 for name, v in verdicts.items() if v.action is Action.SKIP}


def picture(plan: Plan, history: History, *, driven: bool, adopt: bool) -> dict[str, Standing]:
    jobs = known_jobs(plan, history)
    verdicts = decide(jobs, history.records, functools.partial(outputs.lacks, plan), Wishes(adopt=adopt))
    return standings(jobs, verdicts, history, driven=driven)


def standings(
    jobs: dict[str, Job], verdicts: dict[str, Verdict], history: History, *, driven: bool
) -> dict[str, Standing]:
    """`driven` says that a launcher is alive, and so will get to the jobs of the latest launch."""
    latest = history.latest
    upcoming = set(latest.ids).difference(latest.left_out, history.cancelled) if driven and latest else set()
    found: dict[str, Standing] = {}
    causes: dict[str, str] = {}  # for each job that holds its children back, why
    for name, job in jobs.items():
        verdict, last = verdicts[name], history.last(name)
        state, reason = _SETTLED.get(verdict.action, "pending"), verdict.reason
        if state == "running" and last and last.process and not last.process.is_here():
            reason = f"on {last.process.host}, which cannot be checked from here"
        if state == "pending":
            over = last and not last.live and not last.succeeded and not (name in upcoming and _has_tries(job, history))
            cause = (
                next((causes[p] for p in job.after if p in causes and p not in job.after_any), None) if causes else None
            )
            if over and last and last.outcome != "cancelled":
                state, causes[name] = "failed", f"{name} failed"
            elif name in history.cancelled:
                state, reason, causes[name] = "cancelled", "cancelled", f"{name} was cancelled"
            elif cause:
                state, reason, causes[name] = "blocked", cause, cause
            elif over:
                state = "cancelled"
        found[name] = Standing(job, state, reason)
    return found


def _has_tries(job: Job, history: History) -> bool:
    """Whether the latest launch will run a job whose last attempt did not succeed."""
    latest = history.latest
    assert latest is not None
    attempts = history.records[job.id].attempts.values()
    ours = [a for a in attempts if a.launch == latest.number or latest.attached.get(job.id) == a.number]
    return len(ours) <= job.retries and not any(attempt.outcome == "cancelled" for attempt in ours)
