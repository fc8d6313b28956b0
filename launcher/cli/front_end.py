"""What the verbs that read another tool's files share: from their sweep on, they are `run`."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from launcher.cli import config, plan, run
from launcher.cli.arguments import Arguments
from launcher.errors import Place, Refusal
from launcher.files.yamltree import dump_yaml
from launcher.sweep.resolvers import literal
from launcher.views.output import Output


def adopt(arguments: Arguments, composed: dict[str, Any]) -> None:
    """Make the arguments stand for `composed`: a config with `sweep`, and perhaps `run_dir` or `executor`."""
    if any(re.match(r"\+*sweep=", word) for word in arguments.overrides):
        raise Refusal(f"{arguments.verb} makes its own sweep. Drop +sweep.", Place("command line"))
    arguments.sweep = composed


def only_shows(arguments: Arguments) -> bool:
    return bool(arguments.export or arguments.cfg or arguments.dry_run or arguments.scripts)


def act(arguments: Arguments, output: Output, on_start: Callable[[], object] = lambda: None) -> int:
    """Export, show or run the adopted sweep. `on_start` is called once a run can no longer be refused."""
    if arguments.export:
        return _export(arguments, output)
    if arguments.cfg:
        return config.main(arguments, output)
    if only_shows(arguments):
        return plan.main(arguments, output)
    return run.main(arguments, output, on_start)


def _export(arguments: Arguments, output: Output) -> int:
    if arguments.multirun:
        raise Refusal("--export prints one sweep. Drop -m, and give it when you run the file.", Place("command line"))
    target = arguments.target()
    target.planner.check_overrides_were_used()
    sweep = target.studies[0].sweep
    output.document(literal(sweep)) if output.as_json else output.say(dump_yaml(sweep).rstrip("\n"))
    return 0
