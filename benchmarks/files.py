"""What each further job costs a shared file system: calls that name a path in the project, and files left there."""

import shutil
from pathlib import Path

from benchmarks import studies
from benchmarks.measure import LAUNCHER, Rows, fresh, timed


def measure(scratch: Path, _: int) -> Rows:
    if not shutil.which("strace"):
        yield "file operations for each job", "not measured: strace is missing"
        return
    calls: dict[str, list[int]] = {"run": [], "again": [], "status": []}
    files = []
    for jobs in (100, 300):
        project, trace = fresh(scratch / "project", {"s.yaml": studies.flat(jobs)["s.yaml"]}), scratch / "trace"
        for name, words in (("run", ["s.yaml"]), ("again", ["s.yaml"]), ("status", ["status", "runs/s"])):
            timed(["strace", "-f", "-y", "-e", "trace=%file", "-s", "300", "-o", trace, LAUNCHER, *words], project)
            lines = trace.read_text().splitlines()
            calls[name].append(sum(f'"{project}/' in line and "execve(" not in line for line in lines))
        files.append(sum(path.is_file() for path in (project / "runs").rglob("*")))
    run, again, status = ((many - few) / 200 for few, many in calls.values())
    yield "file operations for each job", f"{run:.1f} to run it, {again:.1f} to skip it, {status:.1f} in `status`"
    yield "files in the run directory for each job", f"{(files[1] - files[0]) / 200:.1f}"
