"""The run directories that this user has launched in, for `status` with no sweep. Losing the list loses nothing."""

from __future__ import annotations

import contextlib
import glob
import os

from launcher.rundir.layout import names_in
from launcher.sweep.compiled import digest


def _folder() -> str:
    return os.path.join(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "launcher", "runs")


def remember(run_dir: str) -> None:
    with contextlib.suppress(OSError):
        os.makedirs(_folder(), exist_ok=True)
        os.symlink(run_dir, os.path.join(_folder(), digest(run_dir)))


def recent(most: int) -> list[tuple[float, str]]:
    """When each was last launched in, and its path; the latest first. Those below ./runs count too."""
    links = []
    with contextlib.suppress(OSError):
        links = [os.path.join(_folder(), name) for name in names_in(_folder())]
    found = {}
    for path in [*links, *glob.glob("runs/*")]:
        with contextlib.suppress(OSError):
            found[os.path.realpath(path)] = os.stat(f"{path}/launches").st_mtime
    return sorted(((when, path) for path, when in found.items()), reverse=True)[:most]
