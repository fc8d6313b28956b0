"""Executors run a launch's jobs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from launcher.executors.local import processes
from launcher.rundir.history import History, read_history
from launcher.rundir.layout import Layout
from launcher.rundir.records import Attempt

if TYPE_CHECKING:
    from launcher.launch.intent import Intent
    from launcher.launch.launch import Launch
    from launcher.launch.progress import Progress
    from launcher.sweep.study import Study


class Executor(Protocol):
    def check(self, intent: Intent) -> None:
        """Refuse what cannot run here, before anything is changed."""

    def run(self, launch: Launch, progress: Progress) -> bool:
        """Run the launch. False if it was interrupted."""


def executor_for(study: Study) -> Executor:
    from launcher.executors.local.executor import LocalExecutor
    from launcher.executors.local.settings import read_settings

    return LocalExecutor(read_settings(study))


def current_history(layout: Layout) -> History:
    """The run directory, with each attempt that has no recorded end checked against the machine."""
    history = read_history(layout)
    refresh(history, history.live())
    return history


def refresh(history: History, attempts: list[Attempt]) -> None:
    for attempt in attempts:
        history.add(processes.observed(attempt, history))


def can_stop(attempt: Attempt) -> bool:
    return attempt.process is not None and attempt.process.is_here()


def stop(attempts: list[Attempt]) -> None:
    """End these attempts, and any processes that they left, as far as they can be reached from here."""
    processes.stop([attempt.process for attempt in attempts if attempt.process])
