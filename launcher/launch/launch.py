"""A launch that has been committed to: what executors are given to run."""

from __future__ import annotations

import contextlib
import os
import queue
import time
from typing import Any

from launcher.files.atomic import replace_file
from launcher.launch.intent import Intent
from launcher.plan.job import Job
from launcher.plan.matching import rivals
from launcher.plan.verdict import Action
from launcher.rundir import outputs
from launcher.rundir.cancels import Cancel, read_cancels
from launcher.rundir.launches import Journal, StoredLaunch, write_launch
from launcher.rundir.records import Attempt, write_unstarted
from launcher.sweep.request import Request


def in_the_way(intent: Intent) -> list[Attempt]:
    """Live attempts that must end before the launch begins: of jobs that it redoes, or takes outputs from."""
    names = [job.id for job in intent.having(Action.RUN)] + _displaced(intent)
    return [last for name in names if (last := intent.history.last(name)) and last.live]


def _displaced(intent: Intent) -> list[str]:
    taking = {job.id: job for action in (Action.RUN, Action.ADOPT) for job in intent.having(action)}
    found = rivals(taking, intent.history.recorded_jobs())
    others = dict.fromkeys(name for names in found.values() for name in names)
    return [name for name in others if name not in intent.plan.jobs and intent.history.last(name)]


class Launch:
    def __init__(self, intent: Intent, request: Request, config: str, max_failures: int | None) -> None:
        """Write down what was decided. The caller holds the lock, and has ended what was `in_the_way`."""
        self.intent, self.plan, self.history = intent, intent.plan, intent.history
        self.layout = self.history.layout
        self.number = self.history.next_launch
        self.max_failures = max_failures
        self.inbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._scripts: set[str] = set()

        redone = [job for job in intent.having(Action.RUN) if intent.verdicts[job.id].redo]
        displaced = _displaced(intent)
        os.makedirs(self.plan.root, exist_ok=True)
        self._journal = Journal(self.layout, self.number)
        self.record_ends([a for r in self.history.records.values() for a in r.attempts.values() if not a.settled])
        self._set_aside(redone, displaced)

        known = self.history.jobs
        fresh = [
            job
            for name, job in self.plan.jobs.items()
            if known.get(name) != job and (name in intent.selected or name not in self.history.records)
        ]
        left_out = [name for name in self.plan.jobs if name not in intent.selected]
        attached = {job.id: intent.first_attempts[job.id] for job in intent.having(Action.ATTACH)}
        plan = self.plan
        stored = StoredLaunch(
            self.number,
            plan.name,
            plan.root,
            request,
            plan.results,
            list(plan.jobs),
            left_out,
            attached,
            fresh,
        )
        write_launch(self.layout, stored, config)
        self.history.latest = stored
        self.history.cancelled.clear()
        for job in fresh:
            self.history.define(job)
        accepted = [job for name, job in intent.selected.items() if intent.verdicts[name].keep]
        self._write(
            [self._acceptance("adopted", job) for job in intent.having(Action.ADOPT)]
            + [self._acceptance("kept", job) for job in accepted]
        )

    def _write(self, entries: list[dict[str, Any]]) -> None:
        self._journal.write(entries)
        for entry in entries:
            self.history.apply(entry, self.number)

    def _set_aside(self, jobs: list[Job], displaced: list[str]) -> None:
        # Renaming comes first: if the launcher dies in between, the next launch still knows what to ask.
        outputs.set_aside(self.plan, jobs, [*self.plan.jobs.values(), *self.history.recorded_jobs().values()])
        records = self.history.records
        names = [job.id for job in jobs] + displaced
        self._write(
            [
                {"event": "voided", "job": n, "attempt": records[n].latest_number if n in records else 0}
                for n in names
                if n in self.history.jobs
            ]
        )

    def _acceptance(self, event: str, job: Job) -> dict[str, Any]:
        intent, last = self.intent, self.history.last(job.id)
        return {
            "event": event,
            "job": job.id,
            "attempt": last.number if last else 0,
            "digest": job.digest,
            "outline": job.outline,
            "parents": {name: intent.done[name] for name in job.after if name in intent.done},
            "awaited": {name: intent.first_attempts[name] - 1 for name in job.after if name not in intent.done},
        }

    def stays_done(self, job: Job) -> bool:
        """Decide on a done job whose failed parents were tried again: it is redone only if one succeeded."""
        unless = self.intent.verdicts[job.id].unless
        if not unless or job.id not in self.intent.done:
            return False
        if any(self.history.records[name].success for name in unless if name in self.history.records):
            self._set_aside([job], [])
            del self.intent.done[job.id]
            return False
        del self.intent.first_attempts[job.id]
        return True

    def script(self, job: Job) -> str:
        """The path of the job's script, which is written once."""
        path = self.layout.script(job.id, self.number)
        if job.id not in self._scripts:
            replace_file(path, self.intent.script(job, self.number), durable=False)
            self._scripts.add(job.id)
        return path

    def next_attempt(self, job: Job) -> int:
        record = self.history.records.get(job.id)
        return (record.latest_number if record else 0) + 1

    def record_ends(self, attempts: list[Attempt]) -> None:
        """Make it final that these attempts ended without recording so."""
        entries = [
            {
                "event": "ended",
                "job": a.job,
                "attempt": a.number,
                "outcome": a.outcome,
                "reason": a.reason,
                "time": time.time(),
            }
            for a in attempts
        ]
        self._write(entries)

    def take_in(self, attempt: Attempt) -> None:
        """An attempt that the executor saw end."""
        if known := self.history.record(attempt.job).attempts.get(attempt.number):
            attempt.bases = known.bases
        self.history.add(attempt)
        if not attempt.settled:
            with contextlib.suppress(OSError):  # the next launch will find the same
                self.record_ends([attempt])

    def record_unstarted(self, job: Job, outcome: str, reason: str) -> Attempt:
        attempt = Attempt(job.id, self.next_attempt(job), self.number, outcome=outcome, reason=reason)
        # With the disk full it stays unrecorded, and so pending, which is as true.
        with contextlib.suppress(OSError):
            write_unstarted(self.layout, attempt)
            self.history.add(attempt)
        return attempt

    def new_cancels(self) -> list[Cancel]:
        found = read_cancels(self.layout, self.history.cancel_names)
        self.history.cancel_names.update(found)
        self.history.cancelled.update(name for cancel in found.values() for name in cancel.jobs)
        return list(found.values())
