"""Save generated configs where MMPT does. A job also writes its own as it starts, so none depends on this."""

from __future__ import annotations

import os
from collections.abc import Iterable

from launcher.compat.mmpt.projects import Task
from launcher.compat.mmpt.sweep import stage_names
from launcher.errors import notice
from launcher.executors import current_history
from launcher.files.atomic import replace_file
from launcher.rundir.layout import Layout
from launcher.rundir.lock import holder


def write(tasks: Iterable[Task], layout: Layout, *, launching: bool) -> list[str]:
    """Returns the paths that were new or different. `launching`: the launcher at work in `layout` is this one."""
    news = {task.path: text for task in tasks if _held(task.path) != (text := task.text()).encode()}
    busy = _busy_stages(layout, launching) if news else set()
    written = []
    for path, text in news.items():
        if os.path.exists(path) and busy.intersection(stage_names(path)):
            notice(f"{path} is left as it is, since its job has yet to end.")
            continue
        os.makedirs(os.path.dirname(path), exist_ok=True)
        replace_file(path, text)
        written.append(path)
    return written


def _held(path: str) -> bytes | None:
    try:
        with open(path, "rb") as file:
            return file.read()
    except FileNotFoundError:
        return None


def _busy_stages(layout: Layout, launching: bool) -> set[str]:
    history = current_history(layout)
    names = [name for name in history.jobs if (last := history.last(name)) and last.live]
    if not launching and history.latest and holder(layout).process:  # it may start any of these at any moment
        names += [name for name in history.latest.ids if not history.succeeded(name)]
    return {history.jobs[name].stage for name in names if name in history.jobs}
