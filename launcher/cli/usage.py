"""`usage`: what the jobs used."""

from __future__ import annotations

from launcher.cli.arguments import Arguments
from launcher.plan.selection import select
from launcher.text import columns
from launcher.usage import totals
from launcher.views import usage as view
from launcher.views.output import Output


def main(arguments: Arguments, output: Output) -> int:
    history = arguments.target().history()
    chosen = select(history.jobs, arguments.only, "--only") if arguments.only else history.jobs
    document = totals.document([job for name, job in history.jobs.items() if name in chosen], history)
    if output.as_json:
        output.document(document)
    else:
        output.say(f"{columns(view.cells(document))}\n\n{view.LEGEND}\n{view.hours_line(document['gpu_hours'])}.")
    return 0
