"""`run`: reconcile the plan with the run directory, and run the rest."""

from __future__ import annotations

import contextlib
import gc
import sys

from launcher.cli.arguments import Arguments
from launcher.launch.driver import changes_refused, drive
from launcher.launch.intent import Intent
from launcher.launch.launch import Launch
from launcher.views import status
from launcher.views.output import Output, write


def main(arguments: Arguments, output: Output) -> int:
    def on_start(_: Launch) -> None:
        gc.freeze()
        gc.enable()

    outcome = drive(arguments.target(), arguments.options(), output, _ask, on_start)
    if output.as_json:
        output.document(status.document(outcome.standings, outcome.history))
    return int(not outcome.ok) if outcome.finished else 130


def _ask(intent: Intent) -> str:
    from launcher.views.plan import changes

    write(sys.stderr, changes(intent))
    if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
        with contextlib.suppress(EOFError):
            while True:
                print(
                    "[k]eep their work, [r]erun them (old outputs are renamed), or [q]uit? ",
                    end="",
                    file=sys.stderr,
                    flush=True,
                )
                try:
                    answer = input().strip().lower()
                except (EOFError, KeyboardInterrupt):
                    write(sys.stderr, "")
                    raise
                if choice := next((c for c in ("quit", "keep", "rerun") if c.startswith(answer)), None):
                    break
            if choice != "quit":
                return choice
    raise changes_refused(intent, "--changed={}")
