"""Jobs' outputs on disk: whether they are there, and setting them aside. The job script checks the same."""

from __future__ import annotations

import contextlib
import itertools
import os
import stat
from collections.abc import Iterable

from launcher.errors import Refusal, count, notice
from launcher.files.text import shown
from launcher.plan.job import Job, Output, Plan


def lacks(plan: Plan, job: Job) -> str | None:
    """What is wrong with the job's outputs, if anything."""
    for output in job.outputs.values():
        if not (output.local or output.optional) and (problem := _problem(plan.path(output.path), output)):
            return f"{output.path} {problem}"
    return None


def _problem(path: str, output: Output) -> str | None:
    try:
        found = os.stat(path)
        size = found.st_size
        if stat.S_ISDIR(found.st_mode):
            wanted = 1 if output.min_files is None else output.min_files
            with os.scandir(path) as entries:
                there = sum(1 for _ in itertools.islice(entries, wanted))
            if there < wanted:
                return f"has {there} of {count(wanted, 'file')}"
            if output.min_bytes:
                files = (
                    os.path.join(folder, name) for folder, _, names in os.walk(path, followlinks=True) for name in names
                )
                size = sum(os.path.getsize(file) for file in files if os.path.isfile(file))
        elif output.min_files:
            return "is not a directory"
    except (FileNotFoundError, NotADirectoryError):
        return "is missing"
    except OSError as error:
        # Not knowing must not be taken for "missing", which would redo finished work.
        raise Refusal(
            f"cannot check the output {shown(path)}: {error.strerror}. Mend that, then launch again."
        ) from None
    return f"has {size} of {count(output.min_bytes, 'byte')}" if size < output.min_bytes else None


def set_aside(plan: Plan, jobs: list[Job], known: Iterable[Job]) -> None:
    """Rename the outputs of `jobs` to PATH.prev-N: all of them or, if one cannot be renamed, none."""
    paths = {plan.path(output.path): job.id for job in jobs for output in job.outputs.values() if not output.local}
    paths = {path: owner for path, owner in paths.items() if os.path.lexists(path)}
    folders = {path for path in paths if os.path.isdir(path)}
    for job in known if folders else ():
        for inner in (*(output.path for output in job.outputs.values()), *job.inputs):
            path = plan.path(inner)
            while (above := os.path.dirname(path)) != path:
                path = above
                if path in paths and (paths[path] != job.id or inner in job.inputs):
                    notice(f"{shown(path)} is not renamed, as files of {job.id} lie inside it.")
                    del paths[path]
    renamed: list[tuple[str, str]] = []
    for path in sorted(paths):
        if not os.path.lexists(path):  # it lay in a directory of the same job
            continue
        aside = next(new for n in itertools.count(1) if not os.path.lexists(new := f"{path}.prev-{n}"))
        try:
            os.rename(path, aside)
        except OSError as error:
            for old, new in reversed(renamed):
                with contextlib.suppress(OSError):
                    os.rename(new, old)
            raise Refusal(f"cannot rename {shown(path)}: {error.strerror}. Move it away yourself.") from None
        renamed.append((path, aside))
    if renamed:
        notice(f"kept {count(len(renamed), 'earlier output')} under a new name, such as {shown(renamed[0][1])}.")
