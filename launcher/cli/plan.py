"""`plan`: what a launch would do."""

from __future__ import annotations

from launcher.cli.arguments import Arguments
from launcher.cli.output import Output
from launcher.cli.target import Target
from launcher.errors import Refusal, notice
from launcher.executors import current_history, executor_for
from launcher.launch.intent import Intent
from launcher.launch.picture import standings
from launcher.plan.expand import Expansion
from launcher.plan.verdict import Wishes
from launcher.rundir.lock import holder
from launcher.views import plan as view


def main(arguments: Arguments, output: Output) -> int:
    target = Target(arguments)
    expansion, executor = Expansion(target.study), executor_for(target.study)
    target.study.check_overrides_were_used()
    driven = holder(target.layout).process is not None
    history = current_history(target.layout)
    plan = expansion.plan(history.recorded_jobs())
    # While a launcher is at work, an output with no record may be one that a job has only just begun.
    wishes = Wishes(changed=arguments.changed or "ask", adopt=not driven)
    intent = Intent.of(plan, history, arguments.only, arguments.redo, wishes)
    # A plan may be made on another machine than the run, so what this one lacks is no error.
    for check in (intent.check_inputs, lambda: executor.check(intent)):
        try:
            check()
        except Refusal as refusal:
            notice(f"a launch on this machine would be refused: {refusal}")

    scripts = (
        {job.id: intent.script(job, history.next_launch) for job in intent.may_start()} if arguments.scripts else {}
    )
    batch_scripts = executor.scripts(intent) if arguments.scripts else []
    if output.as_json:
        document = view.document(intent, standings(plan.jobs, intent.verdicts, history, driven=driven))
        for entry in document["jobs"] if arguments.scripts else ():
            entry["script"] = scripts.get(entry["id"])
        output.document(document | ({"batch_scripts": batch_scripts} if batch_scripts else {}))
    elif arguments.scripts:
        for script in [*batch_scripts, *scripts.values()]:
            output.say(script)
    else:
        output.say("\n".join(filter(None, [expansion.description, view.overview(intent)])))
    return 0
