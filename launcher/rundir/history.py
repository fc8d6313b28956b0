"""Read a whole run directory into one picture."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from launcher.plan.job import Job, Plan
from launcher.rundir.cancels import read_cancels
from launcher.rundir.launches import StoredLaunch, launch_numbers, read_journal, read_launch
from launcher.rundir.layout import Layout, names_in
from launcher.rundir.records import ADOPTION, Attempt, Basis, Record, read_attempt


@dataclass
class History:
    layout: Layout
    latest: StoredLaunch | None = None
    next_launch: int = 1
    jobs: dict[str, Job] = field(default_factory=dict)  # every job ever planned, as last defined
    earlier: dict[tuple[str, str], Job] = field(default_factory=dict)  # replaced ones, by id and digest
    records: dict[str, Record] = field(default_factory=dict)  # only of jobs that something happened to
    cancelled: set[str] = field(default_factory=set)  # by `cancel`, and not launched since
    cancel_names: set[str] = field(default_factory=set)
    cancelled_attempts: dict[tuple[str, int], bool] = field(default_factory=dict)  # true if by force

    def recorded_jobs(self) -> dict[str, Job]:
        return {name: record.job for name, record in self.records.items()}

    def last(self, job_id: str) -> Attempt | None:
        record = self.records.get(job_id)
        return record.last if record else None

    def live(self) -> list[Attempt]:
        return [a for record in self.records.values() for a in record.attempts.values() if a.outcome is None]

    def as_run(self, attempt: Attempt) -> Job:
        """The definition that `attempt` ran, or was last accepted for."""
        job = self.jobs[attempt.job]
        digest = attempt.bases[-1].digest if attempt.bases else job.digest
        return job if job.digest == digest else self.earlier.get((job.id, digest), job)

    def stored_plan(self) -> Plan:
        """The latest launch's plan."""
        assert self.latest is not None
        jobs = {name: self.jobs[name] for name in self.latest.ids}
        return Plan(self.latest.name, self.latest.root, jobs, self.latest.results)

    def record(self, job_id: str) -> Record:
        if job_id not in self.records:
            self.records[job_id] = Record(self.jobs[job_id])
        return self.records[job_id]

    def define(self, job: Job) -> None:
        if (old := self.jobs.get(job.id)) and old.digest != job.digest:
            self.earlier[old.id, old.digest] = old
        self.jobs[job.id] = job
        if job.id in self.records:
            self.records[job.id].job = job

    def add(self, attempt: Attempt) -> None:
        self.record(attempt.job).attempts[attempt.number] = attempt

    def apply(self, entry: dict[str, Any], launch: int) -> None:
        """Take in one line of a journal."""
        if entry.get("job") not in self.jobs:
            return
        record = self.record(entry["job"])
        attempt = record.attempts.get(entry.get("attempt", ADOPTION))
        match entry["event"]:
            case "adopted":
                adoption = Attempt(
                    entry["job"], ADOPTION, launch, [Basis.read(entry)], outcome="success", reason="adopted"
                )
                record.attempts = {ADOPTION: adoption, **record.attempts}
            case "kept" if attempt:
                attempt.bases.append(Basis.read(entry))
            case "ended" if attempt and (attempt.live or not attempt.settled):
                attempt.end(entry)
                attempt.settled = True
            case "voided":
                record.void_through = entry["attempt"]


def read_history(layout: Layout) -> History:
    """What the files say. Whether an attempt with no end is still alive is for its executor to tell."""
    history = History(layout)
    if not layout.exists():
        return history
    # Attempts are listed first, so that the launch which defines each of them is sure to be seen.
    attempt_names = names_in(layout.attempts)
    numbers = launch_numbers(layout)
    history.next_launch = max(numbers, default=0) + 1
    for number in numbers:
        if launch := read_launch(layout, number):
            history.latest = launch
            for job in launch.jobs:
                history.define(job)
    split = (name.rpartition(".") for name in attempt_names)
    found = [(int(number), job_id) for job_id, _, number in split if number.isdecimal() and job_id in history.jobs]
    for number, job_id in sorted(found):
        if attempt := read_attempt(layout, job_id, number):
            history.add(attempt)
    for number in numbers:
        for entry in read_journal(layout, number):
            history.apply(entry, number)
    for name, cancel in read_cancels(layout).items():
        history.cancel_names.add(name)
        if history.latest and cancel.launch == history.latest.number:
            history.cancelled.update(cancel.jobs)
        for key in cancel.attempts.items():
            history.cancelled_attempts[key] = cancel.force or history.cancelled_attempts.get(key, False)
    return history
