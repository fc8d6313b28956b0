"""Read a whole run directory into one picture."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from launcher.plan.job import Job, Plan
from launcher.rundir.cancels import read_cancels
from launcher.rundir.launches import StoredLaunch, launch_numbers, read_journal, read_launch
from launcher.rundir.layout import Layout, names_in
from launcher.rundir.records import ADOPTION, Attempt, Basis, Record, read_attempt, read_placed
from launcher.rundir.tickets import Batch, Ticket

_NO_END = "its Slurm job ended, and left no record of how"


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
    batches: dict[str, Batch] = field(default_factory=dict)
    has_placements: bool = False  # some attempt was sent to an SSH host
    unsure: str | None = None  # why Slurm could not be asked about jobs that may be in its queue

    def recorded_jobs(self) -> dict[str, Job]:
        return {name: record.job for name, record in self.records.items() if not record.blank}

    def last(self, job_id: str) -> Attempt | None:
        record = self.records.get(job_id)
        return record.last if record else None

    def succeeded(self, job_id: str) -> bool:
        return bool((last := self.last(job_id)) and last.succeeded)

    def live_outside_slurm(self) -> list[Attempt]:
        attempts = (attempt for record in self.records.values() for attempt in record.attempts.values())
        return [
            attempt for attempt in attempts if attempt.outcome is None and not (attempt.on_slurm or attempt.placement)
        ]

    def live_on_hosts(self) -> list[Attempt]:
        lasts = (record.last for record in self.records.values()) if self.has_placements else ()
        return [last for last in lasts if last and last.placement and last.live]

    def unsettled(self) -> list[Attempt]:
        return [a for record in self.records.values() for a in record.attempts.values() if not a.settled]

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
        record = self.record(attempt.job)
        if record.kept and attempt.bases:
            attempt.bases[1:] = [basis for launch, basis in record.kept if launch == attempt.launch]
        record.attempts[attempt.number] = attempt
        self.has_placements |= attempt.placement is not None

    def leave(self, job_id: str, state: str) -> None:
        """The job is no longer in Slurm's queue. `state` is how it ended there, if that is known."""
        record = self.records[job_id]
        ticket = record.ticket
        assert ticket is not None
        ticket.in_queue, ticket.state = False, state
        record.note_requeues()
        for last in record.attempts_of(ticket)[-1:]:
            if last.live or last.outcome == "requeued":
                cancelled = state == "CANCELLED" or (not state and (job_id, last.number) in self.cancelled_attempts)
                last.outcome, last.reason = ("cancelled",) * 2 if cancelled else ("vanished", _NO_END)
            if ticket.cause and not last.succeeded and last.outcome != "timeout":
                last.reason = ticket.cause + f"; {last.reason}" * (last.outcome == "failed")
                last.outcome = "timeout" if state == "TIMEOUT" else "failed"

    def apply(self, entry: dict[str, Any], launch: int) -> None:
        """Take in one line of a journal."""
        if "batch" in entry:
            self._apply_to_batch(entry, launch)
        elif entry.get("job") in self.jobs:
            self._apply_to_job(entry, launch)

    def _apply_to_job(self, entry: dict[str, Any], launch: int) -> None:
        record = self.record(entry["job"])
        match entry["event"]:
            case "adopted":
                bases = [Basis.read(entry)]
                adoption = Attempt(entry["job"], ADOPTION, launch, bases, outcome="success", reason="adopted")
                record.attempts = {ADOPTION: adoption, **record.attempts}
            case "kept":
                record.kept.append((entry["launch"], Basis.read(entry)))
                for attempt in [*record.attempts.values(), *([record.ticket.waiting] if record.ticket else [])]:
                    if attempt.launch == entry["launch"] and attempt.bases:
                        attempt.bases.append(record.kept[-1][1])
            case "ended" if (ended := record.attempts.get(entry["attempt"])) and (ended.live or not ended.settled):
                ended.end(entry)
                ended.settled = True
            case "voided":
                record.void_through = entry["attempt"]
            case "left" if record.ticket:
                if record.ticket.in_queue:
                    self.leave(entry["job"], entry["state"])
                record.ticket.closed = True

    def _apply_to_batch(self, entry: dict[str, Any], launch: int) -> None:
        token = entry["batch"]
        match entry["event"]:
            case "submitting":
                indices = [job["index"] for job in entry["jobs"] if job["index"] is not None]
                names = [job["job"] for job in entry["jobs"]]
                details = (entry[key] for key in ("time", "user", "updates", "comment", "self_clearing"))
                batch = self.batches[token] = Batch(token, launch, names, indices, *details)
                for job in entry["jobs"]:
                    waiting = Attempt(job["job"], job["first"], launch, [Basis.read(job)], on_slurm=True, queued=True)
                    self.record(job["job"]).ticket = Ticket(batch, job["index"], waiting)
            case "submitted" if token in self.batches:
                self.batches[token].slurm_id = entry["slurm_id"]
            case "released" if token in self.batches:
                self.batches[token].released, self.batches[token].slurm_id = True, entry["slurm_id"]
            case "withdrawn" if token in self.batches:
                self.batches[token].withdrawn = True
                for name in self.batches[token].jobs:
                    self.records[name].ticket = None


def read_history(layout: Layout) -> History:
    """What the files say. Whether an attempt with no end is still alive is for its executor to tell."""
    history = History(layout)
    if not layout.exists():
        return history
    # Attempts and journals come first, so that the plan which defines their jobs is sure to be seen.
    attempt_names = names_in(layout.attempts)
    placed = {name.removesuffix(".json") for name in names_in(layout.placements) if name.endswith(".json")}
    attempt_names += placed.difference(attempt_names)
    numbers = launch_numbers(layout)
    journals = {number: read_journal(layout, number) for number in numbers}
    history.next_launch = max(numbers, default=0) + 1
    for number in numbers:
        if launch := read_launch(layout, number):
            history.latest = launch
            for job in launch.jobs:
                history.define(job)
    split = (name.rpartition(".") for name in attempt_names)
    found = [(int(number), job_id) for job_id, _, number in split if number.isdecimal() and job_id in history.jobs]
    for number, job_id in sorted(found):
        read = read_placed if placed and f"{job_id}.{number}" in placed else read_attempt
        if attempt := read(layout, job_id, number):
            history.add(attempt)
    for name, cancel in read_cancels(layout).items():
        history.cancel_names.add(name)
        if history.latest and cancel.launch == history.latest.number:
            history.cancelled.update(cancel.jobs)
        for key in cancel.attempts.items():
            history.cancelled_attempts[key] = cancel.force or history.cancelled_attempts.get(key, False)
    for number, entries in journals.items():
        for entry in entries:
            history.apply(entry, number)
    for record in history.records.values():
        if record.ticket:
            record.note_requeues()
    return history
