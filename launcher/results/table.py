"""The results of a run directory: a row per group of jobs, and the results file."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from launcher.errors import Place, Refusal
from launcher.files.atomic import replace_file
from launcher.files.text import shown
from launcher.plan.job import Job, ResultsSpec
from launcher.results.groups import Group, group, point
from launcher.results.problems import Problems
from launcher.results.readers import Number
from launcher.results.reduction import metric_of
from launcher.results.values import Reader, Values, unused

if TYPE_CHECKING:
    import pandas as pd

Cell = str | Number | None


class Summary(NamedTuple):
    """One metric in one row."""

    values: list[Number | None]  # one per job whose file was read
    mean: Number | None  # without `across`, the value itself
    std: float | None


class Row(NamedTuple):
    key: str
    labels: dict[str, str]
    metrics: dict[str, Summary]  # empty while there is no value
    read: int  # jobs whose file was read
    missing: int  # jobs that are not done, or lack a value
    gaps: tuple[str, ...] = ()  # which those are, by what is averaged over


@dataclass
class Table:
    """No two columns have the same name, also once `_mean` and the like are appended."""

    rows: list[Row]
    labels: list[str]  # the stage if there are several, the axes, then `settings`
    settings: list[str]  # what else differs between jobs
    metrics: list[str]
    unit: str | None  # what is averaged over, such as "seeds"
    warnings: list[str]
    key_column: str = "key"
    missing_column: str = "missing"
    across: tuple[str, ...] = ()
    best: dict[str, str] = field(default_factory=dict)  # "min" or "max", for the metrics where the sweep says
    pivoted: dict[str, str] = field(default_factory=dict)  # in a pivoted table, the metric of each column

    def document(self) -> dict[str, dict[str, Any]]:
        """The content of the results file."""
        return {row.key: self._fields(row) for row in self.rows if row.metrics}

    def _fields(self, row: Row) -> dict[str, Any]:
        fields: dict[str, Any] = {name: row.labels[name] for name in self.settings if name in row.labels}
        if self.unit is None:
            return fields | {name: summary.mean for name, summary in row.metrics.items()}
        for name, (values, mean, std) in row.metrics.items():
            fields |= {f"{name}_mean": mean, f"{name}_std": std, f"{name}_{self.unit}": list(values)}
            fields |= {f"{name}_n": len(values) - values.count(None)} if self.pivoted else {}
        return fields if self.pivoted else fields | {f"n_{self.unit}": row.read}

    def json(self) -> str:
        return json.dumps(self.document(), indent=2, allow_nan=False) + "\n"

    def write(self, path: str) -> None:
        try:
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            replace_file(path, self.json())
        except OSError as error:
            message = f"cannot write the results: {error.strerror}. Check results.file."
            raise Refusal(message, Place(shown(path))) from None

    def grid(self) -> tuple[list[str], list[list[Cell]]]:
        """The header and the rows, with one value in each cell."""
        numbers = self.metrics
        if self.unit:
            parts, counts = (("mean", "std", "n"), []) if self.pivoted else (("mean", "std"), [f"n_{self.unit}"])
            numbers = [f"{name}_{part}" for name in numbers for part in parts] + counts
        columns = [*self.labels, *numbers]
        cells = [[row.key, *map((self._fields(row) | row.labels).get, columns), row.missing] for row in self.rows]
        return [self.key_column, *columns, self.missing_column], cells

    def frame(self) -> pd.DataFrame:
        """The grid, indexed by key, with NaN for absent numbers."""
        import pandas as pd

        header, cells = self.grid()
        frame = pd.DataFrame(cells, columns=header).set_index(self.key_column)
        for name in header[1 + len(self.labels) :]:
            frame[name] = pd.to_numeric(frame[name])
        return frame


class Collector:
    """Makes the table again and again as jobs finish, reading each attempt's files once."""

    def __init__(self, spec: ResultsSpec, root: str) -> None:
        self.spec = spec
        self._reader = Reader(spec, root)

    def table(self, jobs: Iterable[Job], done: Mapping[str, int]) -> Table:
        """`done` maps the ids of done jobs to their successful attempt."""
        across = self.spec.across
        stages = dict.fromkeys(stage for stage, _ in self.spec.sources)
        jobs = [job for job in jobs if job.stage in stages]
        problems = Problems()
        values: dict[str, Values] = {}
        for stage in stages:
            finished = [job for job in jobs if job.stage == stage and job.id in done]
            values |= self._reader.stage(stage, finished, done, problems)
        groups, columns = group(jobs, done, across)

        found = dict.fromkeys(name for own in values.values() for name in own)
        # A metric that several outputs hold is found only as OUTPUT.METRIC, and one kept per rank as METRIC:RANK.
        outputs = {output for _, output in self.spec.sources}
        renamed = {metric_of(name) for name in found}
        wanted = [m for m in self.spec.metrics if m in found or renamed.isdisjoint([m, *(f"{o}.{m}" for o in outputs)])]
        unit = None if not across else f"{across[0]}s" if len(across) == 1 else "runs"
        metrics, taken = _metric_names(dict.fromkeys([*wanted, *found]), unit)
        key, missing = unused("key", taken, "_"), unused("missing", taken, "_")
        labels = {label: unused(label.name, taken, "_param") for label in columns}

        reads = [{job.id: values[job.id] for job in row.done if job.id in values} for row in groups]
        row_names = [dict.fromkeys([*wanted, *(name for own in read.values() for name in own)]) for read in reads]
        cells = [
            [_finite(own.get(name)) for own in read.values()]
            for read, names in zip(reads, row_names, strict=True)
            for name in names
        ]
        summarised = iter(_averaged(cells) if unit else (Summary(c, c[0] if c else None, None) for c in cells))

        rows = []
        for row, read, names in zip(groups, reads, row_names, strict=True):
            summaries = {metrics[name]: next(summarised) for name in names}
            if not self.spec.metrics:
                self._note_gaps(row, read, names, problems)
            by_job = zip(*(summary.values for summary in summaries.values()), strict=True)
            whole = {name for name, own in zip(read, by_job, strict=False) if None not in own} - self._reader.partial
            met = {point(job, across) for job in row.done}
            lacking = [point(job, across) for job in row.done if job.id not in whole]
            lacking += dict.fromkeys(at for job in row.waiting if (at := point(job, across)) not in met)
            gaps = tuple(",".join(f"{a}={v}" for a, v in zip(across, at, strict=True) if v) for at in lacking)
            text = {name: row.labels[label] for label, name in labels.items() if label in row.labels}
            rows.append(
                Row(
                    row.key,
                    text,
                    summaries if any(read.values()) else {},
                    len(read),
                    len(lacking),
                    tuple(filter(None, gaps)),
                )
            )
        settings = [name for label, name in labels.items() if label.kind not in ("stage", "axis")]
        return Table(
            rows,
            [*labels.values()],
            settings,
            [*metrics.values()],
            unit,
            problems.lines(),
            key,
            missing,
            across,
            self.spec.best or {},
        )

    def _note_gaps(self, row: Group, read: dict[str, Values], names: dict[str, None], problems: Problems) -> None:
        for job in row.done:
            if job.id in read and len(read[job.id]) < len(names):
                name = next(name for name in names if name not in read[job.id])
                files = [job.outputs[o].path for s, o in self.spec.sources if s == job.stage and o in job.outputs]
                place = Place(" and ".join(shown(os.path.join(self._reader.root, file)) for file in files))
                problems.add(("gap", name), place, f'there is no number "{name}", as other jobs of its row have.')


def _metric_names(metrics: Iterable[str], unit: str | None) -> tuple[dict[str, str], set[str]]:
    """Each metric's column, and every name that those take up."""
    if unit is None:
        return {name: name for name in metrics}, set(metrics)
    # The values of a metric "n" would take the place of the count, n_seeds.
    taken = {"n", *metrics}
    names = {name: unused(name, taken, "_metric") if name == "n" else name for name in metrics}
    fields = {f"{name}{end}" for name in names.values() for end in ("", "_mean", "_std", f"_{unit}")}
    return names, fields | {f"n_{unit}"}


def _averaged(cells: list[list[Number | None]]) -> list[Summary]:
    """Each cell's mean and sample deviation, over the values that it has."""
    if all(value is None for cell in cells for value in cell):
        return [Summary(cell, None, None) for cell in cells]
    import numpy as np
    import pandas as pd

    owners = [index for index, cell in enumerate(cells) for _ in cell]
    grouped = pd.Series([value for cell in cells for value in cell], index=owners, dtype=float).groupby(level=0)
    # Rounding must not move the mean of equal values off that value.
    with np.errstate(over="ignore"):
        means = grouped.mean().clip(grouped.min(), grouped.max()).to_dict()
        deviations = grouped.std().to_dict()
    return [Summary(cell, _finite(means.get(i)), _finite(deviations.get(i))) for i, cell in enumerate(cells)]


def _finite(value: Number | None) -> Number | None:
    return value if value is not None and math.isfinite(value) else None
