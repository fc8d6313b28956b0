"""The stand-in programs of +sweep=end_to_end: noisy discs are built in shards, and a linear model learns their area."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path

import numpy as np

_SIDE = 12


def prepare(out: Path, cases: int) -> None:
    out.mkdir(parents=True, exist_ok=True)
    (out / "manifest.json").write_text(json.dumps({"cases": list(range(cases))}))


def build(out: Path, worker: int, workers: int) -> None:
    (folder := out / f"shard_{worker}").mkdir(exist_ok=True)
    rows, columns = np.mgrid[:_SIDE, :_SIDE]
    for case in _cases(out)[worker::workers]:
        random = np.random.default_rng(case)
        row, column, radius = random.uniform([3, 3, 1], [9, 9, 5])
        disc = np.hypot(rows - row, columns - column) < radius
        np.save(folder / f"{case}.npy", np.append(disc + random.normal(0, 0.1, disc.shape), disc.sum()))


def merged(out: Path) -> np.typing.NDArray[np.float64]:
    files = {int(file.stem): file for file in out.glob("shard_*/*.npy") if ".prev-" not in file.parent.name}
    if absent := [case for case in _cases(out) if case not in files]:
        raise ValueError(f"{len(absent)} cases are in no shard, such as case {absent[0]}")
    return np.stack([np.load(files[case]) for case in _cases(out)])


def validate(out: Path) -> None:
    data = np.load(out / "merged.npy")
    if data.shape != (len(_cases(out)), _SIDE**2 + 1) or not np.isfinite(data).all():
        raise ValueError("the merged dataset is damaged")


def train(data: Path, out: Path) -> None:
    fit, held_out = np.array_split(merged(data), 2)
    weights = np.linalg.lstsq(fit[:, :-1], fit[:, -1], rcond=None)[0]
    out.mkdir(parents=True, exist_ok=True)
    np.save(out / "weights.npy", weights)
    error = np.abs(held_out[:, :-1] @ weights - held_out[:, -1]).mean()
    (out / "metrics.json").write_text(json.dumps({"mean_error_in_pixels": error}))


def _cases(out: Path) -> list[int]:
    return list(json.loads((out / "manifest.json").read_text())["cases"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=("prepare", "build", "merge", "validate", "train"))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--data", type=Path)
    for name, default in (("cases", 800), ("worker_id", 0), ("num_workers", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    print(f"DEMO, not the real pipeline: {given.step}", flush=True)
    steps = {
        "prepare": lambda: prepare(given.out, given.cases),
        "build": lambda: build(given.out, given.worker_id, given.num_workers),
        "merge": lambda: np.save(given.out / "merged.npy", merged(given.out)),
        "validate": lambda: validate(given.out),
        "train": lambda: train(given.data, given.out),
    }
    try:
        steps[given.step]()
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
