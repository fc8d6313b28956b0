"""`run`: reconcile the plan with the run directory, and run the rest."""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import sys

from launcher import executors
from launcher.cli.arguments import Arguments
from launcher.cli.output import Output, write
from launcher.cli.target import Target
from launcher.errors import Refusal, count, listing
from launcher.files.text import shown
from launcher.files.yamltree import dump_yaml
from launcher.launch.control import Message, signals_to
from launcher.launch.intent import Intent
from launcher.launch.launch import Launch, in_the_way
from launcher.launch.picture import picture
from launcher.launch.progress import Progress, Tally
from launcher.launch.scoreboard import results_path
from launcher.plan.expand import Expansion
from launcher.plan.verdict import Action, Wishes
from launcher.rundir.launches import launch_numbers
from launcher.rundir.lock import Lock
from launcher.views import live, status
from launcher.views.text import printable


def main(arguments: Arguments, output: Output) -> int:
    target = Target(arguments)
    study, layout = target.study, target.layout
    expansion, executor = Expansion(study), executors.executor_for(study)
    study.check_overrides_were_used()

    def reconcile() -> Intent:
        history = executors.current_history(layout)
        plan = expansion.plan(history.recorded_jobs())
        intent = Intent.of(plan, history, arguments.only, arguments.redo, Wishes(changed=arguments.changed or "ask"))
        if intent.having(Action.ASK):
            intent = Intent(plan, history, dataclasses.replace(intent.wishes, changed=_ask(intent)))
        intent.check_inputs()
        executor.check(intent)
        return intent

    # A first launch that is refused leaves no directory behind.
    intent = None if layout.exists() else reconcile()
    layout.create()
    with Lock(layout) as lock:
        if intent is None or launch_numbers(layout):
            intent = reconcile()
        _clear_the_way(intent)
        launch = Launch(intent, target.request, dump_yaml(study.config), arguments.max_failures)
        lock.on_beat = lambda: launch.inbox.put(Message.LEAVE if lock.lost else Message.WAKE)
        gc.freeze()
        gc.enable()
        return _run(launch, executor, output)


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
                answer = input().strip().lower()
                if choice := next((c for c in ("quit", "keep", "rerun") if c.startswith(answer)), None):
                    break
            if choice != "quit":
                return choice
    raise Refusal(
        f"{count(len(intent.having(Action.ASK)), 'job')} changed, so nothing was started. Add --changed=keep to "
        "accept the work as it is, or --changed=rerun to redo it (old outputs are renamed, not deleted)."
    )


def _clear_the_way(intent: Intent) -> None:
    """End the live attempts that are redone, and whatever vanished attempts left running."""
    history, live_ones = intent.history, in_the_way(intent)
    if far := [attempt.job for attempt in live_ones if not executors.can_stop(attempt)]:
        raise Refusal(
            f"{listing(far)} must end first, and cannot be reached from this machine. Cancel there, or if that "
            'machine is gone, run "cancel --force".'
        )
    gone = [
        attempt for record in history.records.values() for attempt in record.attempts.values() if not attempt.settled
    ]
    executors.stop([*live_ones, *gone])
    for attempt in live_ones:
        history.cancelled_attempts[attempt.job, attempt.number] = True
    executors.refresh(history, live_ones)


def _run(launch: Launch, executor: executors.Executor, output: Output) -> int:
    plan, tally = launch.plan, Tally(launch)
    with signals_to(launch.inbox):
        output.say(
            printable("\n".join(filter(None, [plan.description, f"run directory: {shown(launch.layout.path)}"])))
        )
        launch.intent.give_notices()
        with live.display(tally, output.people) as display, Progress(launch, tally, display) as progress:
            finished = executor.run(launch, progress)
        history = launch.history
        standings = picture(plan, history, driven=False, adopt=False)
        ours = [standings[name] for name in launch.intent.selected]
        table = progress.scoreboard.final(history)
    if table and any(row.metrics for row in table.rows) and finished:
        from launcher.views.results import print_table

        output.say("")
        with contextlib.suppress(OSError):
            print_table(table, output.people)
        output.say(printable(f"results: {shown(results_path(plan, history))}"))
    output.say(status.ending(ours, history))
    if output.as_json:
        output.document(status.document(ours, history))
    return 130 if not finished else int(any(standing.state != "done" for standing in ours))
