"""`--cfg job`: print the composed config, with its templates as they are written."""

from __future__ import annotations

from launcher.cli.arguments import Arguments
from launcher.cli.output import Output
from launcher.cli.target import Target
from launcher.files.yamltree import dump_yaml
from launcher.sweep.resolvers import literal


def main(arguments: Arguments, output: Output) -> int:
    config = Target(arguments).study.config
    if output.as_json:
        output.document(literal(config))
    else:
        output.say(dump_yaml(config).rstrip("\n"))
    return 0
