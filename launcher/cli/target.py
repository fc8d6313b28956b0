"""What a command is about: a sweep, or the run directory of one."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from launcher.cli.arguments import Arguments
from launcher.errors import Place, Refusal, notice
from launcher.executors import current_history
from launcher.files.text import shown
from launcher.plan.job import Plan
from launcher.rundir.history import History
from launcher.rundir.launches import launch_numbers, read_launch
from launcher.rundir.layout import Layout
from launcher.sweep.request import Request

if TYPE_CHECKING:
    from launcher.sweep.study import Study


class Target:
    """Hydra is loaded only if the sweep itself is needed."""

    def __init__(self, arguments: Arguments) -> None:
        self._arguments = arguments
        self.is_run_dir = arguments.run_dir is not None
        self.borrowed: list[str] = []  # overrides of the latest launch that `todays_plan` applied unasked

    @cached_property
    def request(self) -> Request:
        """For a run directory, the command of its latest launch, with any further overrides."""
        given = self._arguments
        if not self.is_run_dir:
            return Request(os.getcwd(), given.file, tuple(given.overrides), tuple(given.config_dir), given.sweep)
        launches = (read_launch(self.layout, number) for number in reversed(launch_numbers(self.layout)))
        if not (latest := next(filter(None, launches), None)):
            raise _never_launched(self.layout)
        config_dirs = (*map(os.path.abspath, given.config_dir), *latest.request.config_dirs)
        return latest.request._replace(overrides=(*latest.request.overrides, *given.overrides), config_dirs=config_dirs)

    @cached_property
    def study(self) -> Study:
        return self._compose(self.request, self._arguments.run_dir)

    @cached_property
    def layout(self) -> Layout:
        layout = Layout(self._arguments.run_dir or self.study.run_dir)
        if self.is_run_dir and not layout.exists():
            raise Refusal("this is not a run directory. Name one, such as runs/NAME.", Place(shown(layout.path)))
        return layout

    def history(self) -> History:
        """The run directory, which must have had a launch."""
        history = current_history(self.layout)
        if not history.latest:
            raise _never_launched(self.layout)
        return history

    def todays_plan(self, history: History) -> Plan | None:
        """The sweep as its files now define it, for a verb that can also do without."""
        if self.is_run_dir:
            return None
        from launcher.plan.expand import Expansion

        study, latest = self.study, history.latest
        if not latest:
            return Expansion(study).plan({})
        try:
            with _quietly():
                # Asking about a launch does not take repeating its overrides.
                if self.request.file == latest.request.file and {*self.request.overrides} < {*latest.request.overrides}:
                    study = self._compose(latest.request, self.layout.path)
                    self.borrowed = [word for word in latest.request.overrides if word not in self.request.overrides]
                return Expansion(study).plan(history.recorded_jobs())
        except Refusal as refusal:
            notice(f"showing the latest launch, as the sweep cannot be planned now: {refusal}")
            return None

    @staticmethod
    def _compose(request: Request, run_dir: str | None) -> Study:
        from launcher.sweep.compose import compose

        study = compose(request)
        if run_dir:
            study.run_dir = run_dir
        return study


def _never_launched(layout: Layout) -> Refusal:
    return Refusal(
        "nothing has been launched here. Run the sweep first, or repeat the overrides that chose its directory.",
        Place(shown(layout.path)),
    )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    logger = logging.getLogger("launcher")
    logger.disabled = True
    try:
        yield
    finally:
        logger.disabled = False
