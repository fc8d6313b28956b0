"""A running launch: plain lines for a pipe, a live display for a terminal."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, TextIO

from launcher.launch.progress import Display, Event, Tally, summary
from launcher.views.text import duration, printable

if TYPE_CHECKING:
    from rich.live import Live
    from rich.text import Text

_BAR = 24
_COLOURS = {"done": "green", "failed": "red", "blocked": "yellow", "cancelled": "yellow", "running": "cyan"}


@contextlib.contextmanager
def display(tally: Tally, file: TextIO) -> Iterator[Display]:
    if not file.isatty() or os.environ.get("TERM") == "dumb":
        yield _Lines(file)
        return
    from rich.console import Console
    from rich.live import Live

    console = Console(file=file, highlight=False, markup=False, emoji=False)
    live = Live(
        console=console,
        get_renderable=lambda: _screen(tally, console.height),
        refresh_per_second=2,
        transient=True,
    )
    live.start(refresh=True)
    try:
        yield _Terminal(live)
    finally:
        with contextlib.suppress(OSError):  # the terminal may be gone
            live.stop()


def _line(event: Event) -> str:
    return printable(" ".join(filter(None, (time.strftime("%T"), f"{event.kind:<9}", event.subject, event.detail))))


class _Lines:
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def show(self, event: Event) -> None:
        with contextlib.suppress(OSError):  # jobs are minded whether or not anybody still reads
            self._file.write(_line(event) + "\n")
            self._file.flush()


class _Terminal:
    """Only news that needs attention scrolls by; the rest is in the bars."""

    def __init__(self, live: Live) -> None:
        self._live = live

    def show(self, event: Event) -> None:
        if event.kind in ("START", "SUBMIT", "RETRY", "FAILED", "WAIT", "STOP"):
            with contextlib.suppress(OSError):
                self._live.console.print(_line(event), style="red" if event.kind == "FAILED" else None, soft_wrap=True)


def _screen(tally: Tally, height: int) -> Text:
    from rich.text import Text

    screen, now = Text(no_wrap=True, overflow="ellipsis"), time.time()
    with tally.lock:
        stages = {name: counts.copy() for name, counts in tally.stages.items()}
        running, counts = list(tally.running.items()), tally.counts()
    for name, these in list(stages.items())[: max(1, height - 6)]:
        screen.append(f"{name:<{max(map(len, stages))}}  ", "bold")
        filled = jobs = 0
        for state, colour in _COLOURS.items():
            jobs += these[state]
            cells = round(_BAR * jobs / these.total()) - filled
            screen.append(("▒" if state == "running" else "█") * cells, colour)
            filled += cells
        screen.append("·" * (_BAR - filled), "dim")
        screen.append(f"  {summary(these)}\n")
    room = max(0, height - len(stages) - 4)
    for name, (since, where) in running[:room]:
        screen.append(f"  {duration(now - since):>7}  {name}  ")
        screen.append(f"{printable(where)}\n", "dim")
    screen.append(f"{counts['done']:,} of {counts.total():,} done after {duration(now - tally.started)}", "bold")
    return screen
