"""`report`: write report.html into the run directory."""

from __future__ import annotations

from launcher.cli.arguments import Arguments
from launcher.errors import notice
from launcher.files.atomic import replace_file
from launcher.files.text import shown
from launcher.inquiry.situation import Situation
from launcher.launch.scoreboard import table_of
from launcher.rundir.launches import launch_numbers
from launcher.text import printable
from launcher.views.output import Output
from launcher.views.report.page import page


def main(arguments: Arguments, output: Output) -> int:
    target = arguments.target()
    if not launch_numbers(target.layout):
        target.history()  # which refuses
    situation = Situation(target).narrow(arguments.only)
    history, plan = situation.history, situation.history.stored_plan()
    table = table_of(plan, history, {standing.job.id for standing in situation.shown}) if plan.results else None
    for warning in table.warnings if table else ():
        notice(warning)
    replace_file(history.layout.report, page(situation, table), durable=False)
    if output.as_json:
        output.document({"report": history.layout.report})
    else:
        output.say(printable(shown(history.layout.report)))
    return 0
