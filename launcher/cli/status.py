"""`status`: where the jobs stand."""

from __future__ import annotations

from launcher.cli.arguments import Arguments
from launcher.errors import notice
from launcher.executors import current_history
from launcher.files.text import shown
from launcher.launch.picture import picture
from launcher.plan.selection import select
from launcher.rundir.lock import holder
from launcher.views import status as view
from launcher.views.output import Output
from launcher.views.text import printable


def main(arguments: Arguments, output: Output) -> int:
    target = arguments.target()
    driver = holder(target.layout).process
    history = target.history() if target.is_run_dir else current_history(target.layout)
    if history.unsure:
        notice(f"Slurm cannot be asked ({history.unsure}), so unfinished jobs are shown as they were last known.")
    today = target.todays_plan(history)
    plan = today or history.stored_plan()
    standings = picture(plan, history, driven=bool(driver), adopt=bool(today) and not driver)
    if arguments.only:
        chosen = select({name: standing.job for name, standing in standings.items()}, arguments.only, "--only")
        standings = {name: standing for name, standing in standings.items() if name in chosen}
    if output.as_json:
        output.document(view.document(standings.values(), history))
    else:
        who = f"driven by pid {driver.pid} on {driver.host}" if driver else "no launcher is running"
        name = " ".join([plan.name, *target.borrowed])
        output.say(printable(f"{name}, in {shown(history.layout.path)}: {who}\n"))
        output.say(view.overview(standings.values(), history))
    return 0
