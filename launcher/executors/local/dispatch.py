"""The event loop: start what fits, sleep until something ends, and start again."""

from __future__ import annotations

import contextlib
import os
import queue
import time
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING

from launcher.errors import Refusal, count, notice
from launcher.executors.local import processes
from launcher.executors.local.running import Running, free_port
from launcher.executors.local.scheduler import Capacity, Need, Scheduler
from launcher.executors.slurm.commands import SlurmError
from launcher.executors.slurm.release import release
from launcher.executors.slurm.watch import Watch
from launcher.launch.control import Message
from launcher.launch.launch import Launch
from launcher.launch.progress import Progress
from launcher.plan.job import Job
from launcher.plan.verdict import Action
from launcher.rundir.records import Attempt
from launcher.views.text import duration

if TYPE_CHECKING:
    from launcher.executors.local.gpus import Pool

# The driver cannot announce that somebody else has left a GPU, so that alone is polled for.
_FIRST_LOOK_S, _SLOWEST_LOOK_S = 0.05, 2.0


class Dispatch:
    def __init__(
        self,
        launch: Launch,
        progress: Progress,
        pool: Pool | None,
        capacity: Capacity,
        need: Callable[[Job], Need],
    ) -> None:
        self.launch, self.progress, self.pool = launch, progress, pool
        self.jobs = {name: launch.plan.jobs[name] for name in launch.intent.first_attempts}
        self.scheduler = Scheduler(self.jobs, need, capacity)
        self.running: dict[str, Running] = {}  # with live jobs outside this launch, whose GPUs stay taken
        self.tries: Counter[str] = Counter()
        self.failures = 0
        self.interrupted = False
        self.look_s = _FIRST_LOOK_S
        self.reported_busy: set[str] = set()
        self.environment = dict(os.environ)
        self.on_slurm: dict[str, None] = {}  # jobs that an earlier launch submitted, and that are still in the queue
        self.watch = Watch(launch, progress)

    def run(self) -> bool:
        self.attach()
        self.read_cancels()
        while True:
            self.start_what_fits()
            if not (self.scheduler.waiting or self.on_slurm) and not any(name in self.jobs for name in self.running):
                return not self.interrupted
            message = self.next_message()
            if message is Message.LEAVE:
                self.progress.say("STOP", "the launcher leaves; its running jobs go on, and the same command attaches")
                return False
            if isinstance(message, Running):
                self.ended(message)
            elif message is Message.INTERRUPT:
                self.interrupt()
            elif message is Message.WAKE:
                self.read_cancels()
            self.follow_slurm()
            self.progress.tick()
            self.kill([run for run in self.running.values() if run.stop_by and run.stop_by <= time.monotonic()])

    def next_message(self) -> object:
        timeout = 1.0 if any(run.stop_by for run in self.running.values()) else None
        if self.pool and self.pool.busy and self.scheduler.waiting:
            timeout, self.look_s = self.look_s, min(2 * self.look_s, _SLOWEST_LOOK_S)
            if timeout > 4 * _FIRST_LOOK_S:  # not at once: one of our own jobs may only just have let go
                for gpu in self.pool.busy.keys() - self.reported_busy:
                    self.progress.say("WAIT", f"GPU {gpu} is busy: {self.pool.busy[gpu]}")
                self.reported_busy = set(self.pool.busy)
        if self.on_slurm:
            timeout = min(timeout or self.watch.pause_s, self.watch.pause_s)
        try:
            return self.launch.inbox.get(timeout=timeout)
        except queue.Empty:
            return None

    def attach(self) -> None:
        for job in self.launch.intent.having(Action.ATTACH):
            if (last := self.launch.history.last(job.id)) and last.on_slurm:
                self.on_slurm[job.id] = None
                del self.scheduler.waiting[job.id]
                self.progress.job("ATTACH", job, f"Slurm job {last.slurm_id or ''}".strip(), last.started)
        if self.on_slurm:
            with contextlib.suppress(SlurmError):
                release(self.launch)  # in case their submission was cut short
        for attempt in self.launch.history.live_outside_slurm():
            job, process = self.launch.history.jobs[attempt.job], attempt.process
            assert process is not None
            ours = job.id in self.jobs and self.launch.intent.verdicts[job.id].action is Action.ATTACH
            if job.id in self.running or not (ours or process.is_here()):
                continue
            gpus = self.pool.held_by(attempt.gpus) if self.pool and process.is_here() else []
            self.running[job.id] = Running(self.launch, job, attempt.number, gpus, attempt.port)
            self.running[job.id].attach(process)
            self.scheduler.hold(job, gpus)
            if ours:
                self.tries[job.id] += 1
                self.progress.job(
                    "ATTACH",
                    job,
                    _where(gpus) if process.is_here() else f"on {process.host}",
                    attempt.started,
                )
            if not process.is_here():
                notice(f'jobs on {process.host} cannot be checked from here. If it is gone, run "cancel --force".')

    def follow_slurm(self) -> None:
        if self.on_slurm and self.watch.poll() is not None:
            for name, succeeded in self.watch.report(self.on_slurm).items():
                del self.on_slurm[name]
                for blocked in self.scheduler.finish(name, succeeded=succeeded):
                    self.progress.job("BLOCKED", blocked, f"{name} did not succeed")

    def start_what_fits(self) -> None:
        while True:
            found = self.scheduler.next_start(lambda gpu: self.pool is not None and self.pool.is_free(gpu))
            if found:
                self.start(*found)
            if not self.retire_lost_gpus() and not found:
                return

    def start(self, job: Job, gpus: list[str]) -> None:
        try:
            if self.launch.stays_done(job):
                self.scheduler.release(job.id)
                self.progress.job("KEPT", job, "its failed parents failed again")
                self.scheduler.finish(job.id, succeeded=True)
                return
            port = free_port({run.port for run in self.running.values()})
            run = Running(self.launch, job, self.launch.next_attempt(job), gpus, port)
            environment = self.environment | {"CUDA_VISIBLE_DEVICES": ""}
            if gpus and self.pool:
                environment |= {
                    "CUDA_VISIBLE_DEVICES": self.pool.visible(gpus),
                    "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
                }
            run.start(environment, [alias for gpu in gpus if self.pool for alias in self.pool.gpus[gpu].aliases])
        except (OSError, Refusal) as error:
            self.scheduler.release(job.id)
            self.give_up(job, self.launch.record_unstarted(job, "failed", f"it could not be started: {error}"))
            return
        self.running[job.id] = run
        self.tries[job.id] += 1
        self.progress.job("LAUNCH", job, _where(gpus) + (f", attempt {run.number}" if run.number > 1 else ""))

    def ended(self, run: Running) -> None:
        job, attempt = run.job, run.ended
        del self.running[job.id]
        self.scheduler.release(job.id)
        self.look_s = _FIRST_LOOK_S
        if attempt:
            self.launch.take_in(attempt)
        elif run.stop_by:
            attempt = self.launch.record_unstarted(job, "cancelled", "cancelled")
        else:
            attempt = self.launch.record_unstarted(
                job, "failed", "it left no record: the run directory is full, or has moved"
            )
        if job.id not in self.jobs:
            return
        if attempt.succeeded:
            took = duration(attempt.ended - attempt.started) if attempt.ended and attempt.started else "no time"
            self.progress.job("DONE", job, f"in {took}")
            self.scheduler.finish(job.id, succeeded=True)
            return
        if attempt.outcome == "cancelled":
            self.read_cancels()  # the same request may cover the jobs that would start next
        elif not run.stop_by:
            if self.pool and [gpu for gpu in run.gpus if not self.pool.is_free(gpu) and gpu in self.pool.lost]:
                self.tries[job.id] -= 1  # not the job's fault
            if self.tries[job.id] <= job.retries and self.scheduler.fits(job):
                self.progress.job("RETRY", job, attempt.reason)
                self.scheduler.retry(job.id)
                return
        self.give_up(job, attempt)

    def give_up(self, job: Job, attempt: Attempt) -> None:
        cancelled = attempt.outcome == "cancelled"
        self.progress.job("CANCELLED" if cancelled else "FAILED", job, "" if cancelled else attempt.reason)
        self.block_below(job, "was cancelled" if cancelled else "failed")
        self.failures += not cancelled
        if not cancelled and self.failures == self.launch.max_failures:
            self.progress.say("STOP", f"{count(self.failures, 'job')} failed, so no new job is started")
            for name in [name for name in self.scheduler.waiting if not self.tries[name]]:
                del self.scheduler.waiting[name]

    def block_below(self, job: Job, because: str) -> None:
        for blocked in self.scheduler.finish(job.id, succeeded=False):
            self.progress.job("BLOCKED", blocked, f"{job.id} {because}")

    def retire_lost_gpus(self) -> bool:
        lost = self.pool.lost & self.scheduler.capacity.gpus.keys() if self.pool else ()
        for gpu in lost:
            notice(f"GPU {gpu} is lost, and gets no more jobs.")
            for job in self.scheduler.retire(gpu):
                if job.id in self.scheduler.waiting:
                    self.give_up(
                        job,
                        self.launch.record_unstarted(job, "failed", f"too few GPUs are left without GPU {gpu}"),
                    )
        return bool(lost)

    def read_cancels(self) -> None:
        for cancel in self.launch.new_cancels():
            unstarted = [self.jobs[name] for name in cancel.jobs if self.scheduler.waiting.pop(name, None) is not None]
            for job in unstarted:
                self.progress.job("CANCELLED", job)
            for job in unstarted:
                self.block_below(job, "was cancelled")
            for run in filter(None, map(self.running.get, cancel.jobs)):
                run.abandoned = cancel.force
                run.stop()

    def interrupt(self) -> None:
        ours = [run for name, run in self.running.items() if name in self.jobs]
        if self.interrupted:
            self.kill(ours)
            return
        self.interrupted = True
        self.scheduler.waiting.clear()
        self.on_slurm.clear()  # they go on
        self.progress.say("STOP", f"ending {count(len(ours), 'job')}; press Ctrl-C again to kill at once")
        for run in ours:
            if run.process and run.process.is_here():
                run.stop()
            else:
                del self.jobs[run.job.id]  # it runs on another machine, and goes on

    def kill(self, runs: list[Running]) -> None:
        if runs:
            processes.kill_trees([run.process for run in runs if run.process])


def _where(gpus: list[str]) -> str:
    return f"on GPU {','.join(gpus)}" if gpus else "on CPU"
