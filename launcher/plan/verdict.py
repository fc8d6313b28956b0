"""What a launch does with each job, given what is recorded. Nothing here touches the disk."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from launcher.errors import count, listing
from launcher.plan.job import Job
from launcher.plan.matching import rivals
from launcher.rundir.records import Basis, Record


class Action(enum.Enum):
    SKIP = "skip"  # it is done
    ADOPT = "adopt"  # its outputs were made without the launcher
    ATTACH = "attach"
    RUN = "run"
    ASK = "ask"  # it has changed, and the user has not said what to do


class Verdict(NamedTuple):
    action: Action
    reason: str = ""
    redo: bool = False  # set its outputs and its success aside before it runs
    forced: bool = False  # by --redo, which carries on to its descendants
    keep: bool = False  # record that its work stands for today's definition
    unless: tuple[str, ...] = ()  # it is done, unless one of these parents now succeeds


@dataclass(frozen=True)
class Wishes:
    selected: Collection[str] | None = None  # None for every job
    redo: Collection[str] = field(default_factory=frozenset)
    changed: str = "ask"  # or "keep", or "rerun"
    adopt: bool = True

    def wants(self, job_id: str) -> bool:
        return self.selected is None or job_id in self.selected


_DONE = Verdict(Action.SKIP)
_ATTACH = Verdict(Action.ATTACH)
_NEW = Verdict(Action.RUN, "not run yet")
_MOVING = (Action.RUN, Action.ATTACH, Action.ASK)


def decide(
    jobs: Mapping[str, Job], records: Mapping[str, Record], lacks: Callable[[Job], str | None], wishes: Wishes
) -> dict[str, Verdict]:
    """`jobs` has parents first. `lacks` says what is wrong with a job's outputs, if anything."""
    judge = _Judge(jobs, records, lacks, wishes)
    while True:
        judge.verdicts.clear()
        for job in jobs.values():
            judge.verdicts[job.id] = judge.verdict(job)
        # Remaking a missing output changes the verdicts below it, which may need further outputs.
        if not judge.find_needed():
            return judge.verdicts


class _Difference(NamedTuple):
    changed: str = ""  # why the job is no longer what was run
    news: tuple[str, ...] = ()  # parents that are new, or newly successful
    retried: tuple[str, ...] = ()  # parents that had failed, and will be tried again
    lost: tuple[str, ...] = ()


_SAME = _Difference()


class _Judge:
    def __init__(
        self,
        jobs: Mapping[str, Job],
        records: Mapping[str, Record],
        lacks: Callable[[Job], str | None],
        wishes: Wishes,
    ) -> None:
        self.jobs, self.records, self.wishes = jobs, records, wishes
        self._lacks, self._lacking = lacks, dict[str, str | None]()
        self.rivals = rivals(jobs, {name: record.job for name, record in records.items() if record.last})
        self.verdicts: dict[str, Verdict] = {}
        self.stirred: set[str] = set()  # jobs with an ancestor that will run
        self.holes: set[str] = set()  # done jobs that lack an output
        self.needed: set[str] = set()

    def lacks(self, job: Job) -> str | None:
        if job.id not in self._lacking:
            self._lacking[job.id] = self._lacks(job)
        return self._lacking[job.id]

    def find_needed(self) -> bool:
        """Mark the jobs whose missing outputs must be made again. True if there are new ones."""
        if not self.holes - self.needed:
            return False
        before = len(self.needed)
        parents: set[str] = set()
        wanted: set[str] = set()
        for job in reversed(list(self.jobs.values())):
            if job.id in self.holes and (job.id in wanted or job.id not in parents):
                self.needed.add(job.id)
            parents.update(job.sources)
            if self.wishes.wants(job.id) and (job.id in self.needed or self.verdicts[job.id].action is Action.RUN):
                wanted.update(job.sources)
        return len(self.needed) > before

    def moving(self, name: str) -> bool:
        return name in self.verdicts and self.verdicts[name].action in _MOVING

    def reruns(self, name: str) -> bool:
        return name in self.verdicts and self.verdicts[name].action is Action.RUN

    def verdict(self, job: Job) -> Verdict:
        record = self.records.get(job.id)
        last = record.last if record else None
        record = None if record and not last and record.blank else record
        source = None
        for parent in job.sources:
            if parent in self.stirred or self.moving(parent):
                self.stirred.add(job.id)
                source = source or (parent if self.verdicts[parent].forced else None)
        if self.wishes.wants(job.id):
            running = last and last.live and not self.difference(job, last.bases).changed
            if source or (job.id in self.wishes.redo and not running):
                return Verdict(Action.RUN, f"{source} is redone" if source else "--redo", redo=True, forced=True)
        trusted = True  # its outputs are not what another job half wrote
        if job.id in self.rivals:
            others = [self.records[name].last for name in self.rivals[job.id]]
            trusted = all(other and other.succeeded for other in others)
            if owner := next((o.job for o in others if o and (o.live or o.succeeded) and o.job not in self.jobs), None):
                can_keep = not record and trusted and not self.lacks(job)
                return self.changed(job, f"it writes an output of {owner}", Verdict(Action.ADOPT) if can_keep else None)
        if record is None:
            return self.unrecorded(job, trusted)
        if last is None or not (last.live or last.succeeded):
            return Verdict(Action.RUN, last.reason if last else "its earlier work was set aside")
        difference = self.difference(job, last.bases)
        if last.live:
            # A job in Slurm's queue is tied to the parents that it was submitted with, and has nothing to lose.
            stale = last.queued and (difference.news or any(map(self.reruns, job.after)))
            kept = Verdict(Action.RUN, "it must wait for parents that are submitted now") if stale else _ATTACH
            reason = difference.changed or (
                not stale and difference.news and f"it has a new parent, {difference.news[0]}"
            )
            return self.changed(job, reason, kept) if reason else kept
        if difference.changed:
            kept = self.finished(job)
            if kept.action is Action.RUN and last.bases[-1].digest == job.digest:
                return kept._replace(redo=True)  # it must run whatever the answer, so there is nothing to ask
            return self.changed(job, difference.changed, kept)
        if difference.news:
            return Verdict(Action.RUN, f"it has news from {listing(difference.news, 3)}", redo=True)
        verdict = self.finished(job)
        if verdict is _DONE and difference.lost:
            verdict = Verdict(
                Action.SKIP, f"it was made from {count(len(difference.lost), 'more parent')} than it has now"
            )
        return (
            verdict._replace(unless=difference.retried)
            if difference.retried and verdict.action is Action.SKIP
            else verdict
        )

    def unrecorded(self, job: Job, trusted: bool) -> Verdict:
        required = [output for output in job.outputs.values() if not output.optional]
        checkable = required and not any(output.local for output in required)
        if not (checkable and trusted and self.wishes.adopt) or self.lacks(job):
            return _NEW
        if job.id in self.stirred:
            return self.changed(job, "its outputs exist, but an ancestor has yet to run", Verdict(Action.ADOPT))
        return Verdict(Action.ADOPT, "its outputs exist")

    def finished(self, job: Job) -> Verdict:
        if not (problem := self.lacks(job)):
            return _DONE
        self.holes.add(job.id)
        if job.id in self.needed:
            return Verdict(Action.RUN, problem)
        return Verdict(Action.SKIP, f"{problem}, but no unfinished job needs it")

    def changed(self, job: Job, reason: str, if_kept: Verdict | None) -> Verdict:
        if self.wishes.changed == "ask" or not self.wishes.wants(job.id):
            return Verdict(Action.ASK, reason)
        if self.wishes.changed == "keep" and if_kept:
            return if_kept._replace(keep=if_kept.action is not Action.ADOPT)
        return Verdict(Action.RUN, reason, redo=True)

    def difference(self, job: Job, bases: list[Basis]) -> _Difference:
        """How the job differs from the nearest of the forms in which its work was made or accepted."""
        found = [self.compare(job, basis) for basis in reversed(bases)]
        if len(found) == 1:
            return found[0]
        return min(found, key=lambda d: (bool(d.changed), bool(d.news), bool(d.retried), bool(d.lost)))

    def compare(self, job: Job, basis: Basis) -> _Difference:
        if basis.digest == job.digest and not basis.awaited and basis.parents.keys() == set(job.sources):
            for name, attempt in basis.parents.items():
                if self.verdicts.get(name) is not _DONE or self.records[name].success != attempt:
                    break
            else:  # the usual case, told quickly
                return _SAME
        before = basis.parents.keys() | basis.awaited.keys()
        new = [parent for parent in job.sources if parent not in before]
        lost = sorted(before.difference(job.sources))
        if basis.digest != job.digest and not ((new or lost) and job.outline and basis.outline == job.outline):
            return _Difference("its definition has changed")
        if (new and lost) or not all(self.is_fan_in(job, parent) for parent in (*new, *lost)):
            return _Difference(f"its parents have changed ({listing([*new, *lost], 3)})")
        retried: list[str] = []
        for parent in job.sources:
            record = self.records.get(parent)
            now = record.success if record else None
            if parent in basis.awaited:
                used = record and record.first_success_after(basis.awaited[parent])
            else:
                used = basis.parents.get(parent)
                if used is None and parent in before:
                    done = not self.moving(parent) and (now is not None or parent in self.verdicts)
                    (new if done else retried).append(parent)
            if used is not None and (self.moving(parent) or now != used):
                changed = parent in self.verdicts and self.verdicts[parent].action is Action.ASK
                happening = "has changed" if changed else "was redone" if now not in (None, used) else "will be redone"
                return _Difference(f"its parent {parent} {happening}")
        return _Difference("", tuple(new), tuple(retried), tuple(lost))

    def is_fan_in(self, job: Job, name: str) -> bool:
        parent = self.jobs.get(name) or (self.records[name].job if name in self.records else None)
        # A lost parent that never started, as `any` allows, has left no record of its stage.
        return parent.stage in job.fan_in if parent else bool(job.fan_in)
