"""Time whole commands, with their repeats interleaved so that a busy moment hits all alike."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

BIN = Path(sys.executable).parent
LAUNCHER = BIN / "launcher"
Rows = Iterator[tuple[str, str]]


def timed(command: Sequence[object], cwd: Path, env: Mapping[str, str] | None = None) -> float:
    began = time.perf_counter()
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment(env), capture_output=True, text=True)
    took = time.perf_counter() - began
    if done.returncode:
        raise SystemExit(f"{command} exited with {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return took


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if name not in ("PYTHONDONTWRITEBYTECODE", "CUDA_VISIBLE_DEVICES")
    }
    return kept | {"PATH": f"{BIN}:{os.environ['PATH']}"} | dict(extra or {})


def medians(trials: Mapping[str, Callable[[], float]], repeats: int) -> dict[str, float]:
    rounds = [{name: trial() for name, trial in trials.items()} for _ in range(repeats)]
    return {name: statistics.median(times[name] for times in rounds) for name in trials}


def fresh(path: Path, files: Mapping[str, str]) -> Path:
    shutil.rmtree(path, ignore_errors=True)
    os.sync()  # or the next command would pay for writing out the last one's files
    path.mkdir(parents=True)
    for name, text in files.items():
        (path / name).parent.mkdir(parents=True, exist_ok=True)
        (path / name).write_text(text)
    return path
