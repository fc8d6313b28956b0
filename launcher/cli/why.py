"""`why JOB`: why a job waits, is blocked, has changed or failed."""

from __future__ import annotations

from launcher.cli.arguments import Arguments
from launcher.inquiry.situation import Situation
from launcher.views import why as view
from launcher.views.output import Output

_MOST_TOLD = 10


def main(arguments: Arguments, output: Output) -> int:
    situation = Situation(arguments.target()).narrow(arguments.only, "why")
    chosen = situation.shown
    if not arguments.only:  # one failure of each kind, or else whatever is not done
        chosen = [group[0][0] for group in situation.failures] or [s for s in chosen if s.state != "done"]
    if output.as_json:
        output.document({"jobs": [view.story(standing, situation) for standing in chosen]})
        return 0
    told = [view.text(view.story(standing, situation)) for standing in chosen[:_MOST_TOLD]]
    told += [f"and {len(chosen) - _MOST_TOLD:,} more jobs; name one, or add --json"] * (len(chosen) > _MOST_TOLD)
    output.say("\n\n".join(told) or "Every job is done.")
    return 0
