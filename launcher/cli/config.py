"""`--cfg job`: print the composed config, with its templates as they are written."""

from __future__ import annotations

from launcher.cli.arguments import Arguments
from launcher.sweep.resolvers import literal
from launcher.views.output import Output


def main(arguments: Arguments, output: Output) -> int:
    target = arguments.target()
    if not output.as_json:
        output.say(target.config_text().rstrip("\n"))
    elif target.request.multirun:
        output.document({"combinations": [{"swept": s.swept, "config": literal(s.config)} for s in target.studies]})
    else:
        output.document(literal(target.studies[0].config))
    return 0
