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
from launcher.launch.lag import wait_for_late_outputs
from launcher.launch.launch import Launch, in_the_way
from launcher.launch.picture import picture
from launcher.launch.progress import Progress, Tally
from launcher.launch.scoreboard import results_path
from launcher.plan.expand import Expansion
from launcher.plan.verdict import Action, Wishes
from launcher.rundir.launches import launch_numbers
from launcher.rundir.lock import Lock
from launcher.script.quoting import quote
from launcher.views import live, status
from launcher.views.text import printable

_UNDER_WAY = ("queued", "running")


def main(arguments: Arguments, output: Output) -> int:
    target = Target(arguments)
    study, layout = target.study, target.layout
    expansion, executor = Expansion(study), executors.executor_for(study)
    if expansion.description:
        output.say(printable(expansion.description))
    study.check_overrides_were_used()

    def reconcile() -> Intent:
        history = executors.current_history(layout)
        if history.unsure:
            raise Refusal(
                f"some jobs may still be in Slurm's queue, and it cannot be asked: {history.unsure}. Try again when it "
                'answers or, if that cluster is gone, run "cancel --force".'
            )
        plan = expansion.plan(history.recorded_jobs())
        wait_for_late_outputs(plan, history)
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
        launch = Launch(intent, target.request, dump_yaml(study.config), arguments.max_failures, arguments.wait)
        lock.on_beat = lambda: launch.post(Message.LEAVE if lock.lost else Message.WAKE)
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
                try:
                    answer = input().strip().lower()
                except (EOFError, KeyboardInterrupt):
                    write(sys.stderr, "")
                    raise
                if choice := next((c for c in ("quit", "keep", "rerun") if c.startswith(answer)), None):
                    break
            if choice != "quit":
                return choice
    raise Refusal(
        f"{count(len(intent.having(Action.ASK)), 'job')} changed, so nothing was started. Add --changed=keep to "
        "accept the work as it is, or --changed=rerun to redo it (old outputs are renamed, not deleted)."
    )


def _clear_the_way(intent: Intent) -> None:
    if left := executors.stop(intent.history, in_the_way(intent)):
        raise Refusal(
            f"{listing(left)} must end first, and could not be ended from here. Cancel where it runs or, if that "
            'machine is gone, run "cancel --force".'
        )
    intent.number_attempts()


def _run(launch: Launch, executor: executors.Executor, output: Output) -> int:
    plan, tally = launch.plan, Tally(launch)
    with signals_to(launch.post):
        output.say(printable(f"run directory: {shown(launch.layout.path)}"))
        launch.intent.give_notices()
        with live.display(tally, output.people) as display, Progress(launch, tally, display) as progress:
            finished = executor.run(launch, progress)
        history = launch.history if finished else executors.current_history(launch.layout)
        standings = picture(plan, history, driven=False, adopt=False)
        ours = [standings[name] for name in launch.intent.selected]
        table = progress.scoreboard.final(history)
    in_queue = any(standing.state in _UNDER_WAY for standing in ours)
    if table and any(row.metrics for row in table.rows) and finished and not in_queue:
        from launcher.views.results import print_table

        output.say("")
        if launch.intent.wishes.selected is not None:
            table = dataclasses.replace(table, rows=[row for row in table.rows if row.metrics])
        with contextlib.suppress(OSError):
            print_table(table, output.people)
        output.say(printable(f"results: {shown(results_path(plan, history))}"))
    output.say(status.ending(ours, history))
    if in_queue and finished:
        output.say(
            printable(f"Slurm runs them by itself. To follow them: launcher status {quote(shown(launch.layout.path))}")
        )
    if output.as_json:
        output.document(status.document(ours, history))
    return (
        130
        if not finished
        else int(launch.shortfall or any(standing.state not in ("done", *_UNDER_WAY) for standing in ours))
    )
