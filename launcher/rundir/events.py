"""status.md: the launchers' event log, for people. Nothing reads it back."""

from __future__ import annotations

import contextlib
import time

from launcher.rundir.layout import Layout


class EventLog:
    def __init__(self, layout: Layout) -> None:
        self._file = open(layout.events, "ab", buffering=0)  # noqa: SIM115  (open for the whole launch)

    def write(self, kind: str, text: str) -> None:
        line = f"- {time.strftime('%F %T')} {kind} {' '.join(text.split())}\n"
        with contextlib.suppress(OSError):  # a full disk must not stop the launcher from minding its jobs
            self._file.write(line.encode(errors="replace"))

    def close(self) -> None:
        self._file.close()
