"""The numbers of each done job, read once per attempt."""

from __future__ import annotations

import fnmatch
import functools
import math
import os
import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from launcher.errors import Place, Refusal, suggest
from launcher.files.text import shown
from launcher.plan.job import Job, ResultsSpec
from launcher.results import metrics, ranks
from launcher.results.problems import Problems
from launcher.results.readers import Number, as_number, read_output
from launcher.results.reduction import PER_RANK, metric_of, over_ranks

Values = dict[str, Number]

# "0.5" in quotes, 1,234.5, 85% or (3): probably meant as a metric.
_NUMBER_LIKE = re.compile(r"[(+-]?\d[\d,\s']*(\.\d[\d,]*)?([eE][+-]?\d+)?\s?[)%-]?")


class _File(NamedTuple):
    name: str  # as messages show it
    numbers: Values
    others: dict[str, str]  # what stands where a number is wanted
    near_numbers: tuple[str, ...]  # those of them that look like one
    paths: tuple[str, ...]  # to suggest in place of an absent one
    faults: tuple[Refusal, ...] = ()  # of some of its ranks, if it is a directory


class Reader:
    def __init__(self, spec: ResultsSpec, root: str) -> None:
        self.spec = spec
        self.root = root
        self._cache: dict[tuple[str, str], tuple[int, _File]] = {}
        self.partial: set[str] = set()  # jobs that lack the values of some rank

    def stage(self, stage: str, jobs: list[Job], done: Mapping[str, int], problems: Problems) -> dict[str, Values]:
        """The values of those of the done `jobs`, all of one stage, that have a readable file."""
        outputs = list(dict.fromkeys(output for name, output in self.spec.sources if name == stage))
        read: list[tuple[Job, dict[str, _File]]] = []
        for job in jobs:
            files = {}
            self.partial.discard(job.id)
            for output in outputs:
                declared = job.outputs.get(output)
                if declared and declared.optional and not os.path.lexists(os.path.join(self.root, declared.path)):
                    continue
                try:
                    files[output] = self._file(job, output, done[job.id])
                    if faults := files[output].faults:
                        self.partial.add(job.id)
                except Refusal as refusal:
                    faults = (refusal,)
                for fault in faults:
                    problems.add(re.sub(r"\d+", "", fault.message), fault.place or Place(job.id), fault.message)
            if files:
                read.append((job, files))
            if len(files) == len(outputs):
                self._check(job, list(files.values()), problems)

        # Names are settled for the whole stage, so that one bad file cannot move a value to another column.
        found = {(output, name) for _, files in read for output in files for name in files[output].numbers}
        if not self.spec.metrics:
            found = {(output, name) for output, name in found if not _repeats_axis(output, name, read)}
        self._check_reductions(read, problems)
        uses = Counter(name for _, name in found)
        columns = {(output, name): name for output, name in found if uses[name] == 1}
        taken = set(columns.values())
        for output, name in sorted(found - columns.keys()):
            columns[output, name] = unused(f"{output}.{name}", taken, "_")
        return {job.id: _merge(files, columns, problems) for job, files in read}

    def _file(self, job: Job, output: str, attempt: int) -> _File:
        cached = self._cache.get((job.id, output))
        if cached and cached[0] == attempt:
            return cached[1]
        if output not in job.outputs:
            raise Refusal(f'this job ran without an output "{output}". Redo it to get its results.')
        path = os.path.join(self.root, job.outputs[output].path)
        try:
            file = self._read_ranks(path, output, job) if os.path.isdir(path) else self._read(path, output)
        except Refusal as refusal:
            raise refusal.at(Place(shown(path))) from None
        self._cache[job.id, output] = attempt, file
        return file

    def _read(self, path: str, output: str) -> _File:
        content = read_output(path)
        if not (isinstance(content, dict) or metrics.is_rows(content)):
            content = {output: content}
        if self.spec.metrics:
            found = {}
            for column, dotted in self.spec.metrics.items():
                value = metrics.find(content, dotted)
                found[column] = metrics.find({output: content}, dotted) if value is None else value
        else:
            found = metrics.leaves(content)
        numbers = {name: value for name, value in found.items() if metrics.is_number(value)}
        others = {name: _describe(value) for name, value in found.items() if name not in numbers and value is not None}
        near = tuple(name for name in others if _NUMBER_LIKE.fullmatch(str(found[name])[:50]))
        absent = len(numbers) + len(others) < len(found)
        return _File(shown(path), numbers, others, near, _shared(tuple(metrics.numbers(content))) if absent else ())

    def _read_ranks(self, folder: str, output: str, job: Job) -> _File:
        by_rank: dict[int, Values] = {}
        files, faults, place = list[_File](), list[Refusal](), Place(shown(folder))
        for rank, paths in ranks.rank_files(folder).items():
            for path in paths:
                try:
                    files.append(file := self._read(path, output))
                except Refusal as refusal:
                    faults.append(refusal.at(Place(shown(path))))
                    continue
                own = by_rank.setdefault(rank, {})
                if twice := next(
                    (name for name, value in file.numbers.items() if name in own and own[name] != value), None
                ):
                    raise Refusal(f'two files of rank {rank} differ in "{twice}". Write it to one of them.', place)
                own |= file.numbers
        # With `gpus: all`, only the job knew how many ranks it had.
        expected = job.mode.per_node(job.resources) * job.resources.nodes if job.mode else 0
        if gone := ranks.absent(by_rank, expected):
            faults.append(Refusal(f"there is nothing from {gone}, so only the other ranks count.", place))
        if job.mode and (job.mode.procs or job.resources.gpus >= 0) and max(by_rank, default=0) >= expected:
            message = f"rank {max(by_rank)} counts, but the job had ranks 0 to {expected - 1}. Remove any stale file."
            faults.append(Refusal(message, place))
        numbers: Values = {}
        for name in {name: None for own in by_rank.values() for name in own}:
            values = {rank: own[name] for rank, own in by_rank.items() if name in own}
            if lacking := [rank for rank in by_rank if rank not in values]:
                faults.append(Refusal(f'rank {lacking[0]} has no number "{name}", so only the others count.', place))
            if self.spec.metrics or not _is_label(name, values, job):
                numbers |= over_ranks(name, self._operation(name), values)
        others = {name: what for file in files for name, what in file.others.items() if name not in numbers}
        near = tuple({name: None for file in files for name in file.near_numbers if name in others})
        return _File(place.file, numbers, others, near, next((f.paths for f in files if f.paths), ()), tuple(faults))

    def _operation(self, name: str) -> str:
        ways = self.spec.reduce or {}
        fitting = (way for pattern, way in ways.items() if pattern != "*" and fnmatch.fnmatchcase(name, pattern))
        return ways.get(name) or next(fitting, ways.get("*", PER_RANK))

    def _check_reductions(self, read: list[tuple[Job, dict[str, _File]]], problems: Problems) -> None:
        """Without `metrics`, only the files can show that a name in `reduce` is mistyped."""
        if self.spec.metrics or not self.spec.reduce or not read or len({s for s, _ in self.spec.sources}) > 1:
            return
        names = {
            n: None for _, files in read for file in files.values() for c in file.numbers for n in (metric_of(c), c)
        }
        for pattern in self.spec.reduce:
            if names and pattern not in names and not fnmatch.filter(names, pattern):
                message = f'no metric is named "{pattern}". {suggest(pattern, names)}'
                problems.add(("reduce", pattern), Place("results.reduce"), message)

    def _check(self, job: Job, files: list[_File], problems: Problems) -> None:
        for column, path in self.spec.metrics.items():
            if any(column in file.numbers or column in map(metric_of, file.numbers) for file in files):
                continue
            if wrong := next((file for file in files if column in file.others), None):
                _not_a_number(wrong, column, path, problems)
            else:
                hint = _hint(path, tuple(known for file in files for known in file.paths))
                place = Place(" and ".join(file.name for file in files))
                problems.add(("absent", column), place, f'there is no value at "{path}". {hint}')
        for file in () if self.spec.metrics else files:
            for name in file.near_numbers:
                if name.rpartition(".")[2] not in job.params:
                    _not_a_number(file, name, name, problems)
            if not file.numbers and not file.near_numbers:
                problems.add("no numbers", Place(file.name), "the file holds no numbers outside long lists.")


def unused(name: str, taken: set[str], suffix: str) -> str:
    """`name`, with `suffix` appended until it is not `taken`. It is taken from then on."""
    while name in taken:
        name += suffix
    taken.add(name)
    return name


def _merge(files: dict[str, _File], columns: dict[tuple[str, str], str], problems: Problems) -> Values:
    values = {}
    for output, file in files.items():
        for name, value in file.numbers.items():
            if (output, name) in columns:
                values[columns[output, name]] = value
                if not math.isfinite(value):
                    problems.add(("finite", name), Place(file.name), f'"{name}" is {value}, so it counts as missing.')
        for name in file.others:
            if (output, name) in columns:
                _not_a_number(file, name, name, problems)
    return values


def _not_a_number(file: _File, column: str, path: str, problems: Problems) -> None:
    message = f'"{path}" is not a number but {file.others[column]}, so it is left out.'
    problems.add(("number", column), Place(file.name), message)


def _describe(value: object) -> str:
    if isinstance(value, dict):
        return "a mapping (add one of its keys to the path)"
    if isinstance(value, list):
        return "a list (add .-1 to the path for its last item)"
    return f'the text "{value[:40]}"' if isinstance(value, str) else str(value).lower()


def _is_label(name: str, by_rank: dict[int, Number], job: Job) -> bool:
    """Whether it only repeats each file's rank, or the job's axis of the same name."""
    last = name.rpartition(".")[2]
    if last in job.params:
        return {*by_rank.values()} == {as_number(job.params[last])}
    return last == "rank" and all(rank == value for rank, value in by_rank.items())


def _repeats_axis(output: str, name: str, read: list[tuple[Job, dict[str, _File]]]) -> bool:
    axis = name.rpartition(".")[2]
    return all(
        axis in job.params and as_number(job.params[axis]) == files[output].numbers[name]
        for job, files in read
        if output in files and name in files[output].numbers
    )


@functools.lru_cache(maxsize=64)
def _shared(paths: tuple[str, ...]) -> tuple[str, ...]:
    """One copy for the thousands of files that have the same paths."""
    return paths


@functools.lru_cache(maxsize=256)
def _hint(path: str, known: tuple[str, ...]) -> str:
    if deeper := next((name for name in known if name.endswith(f".{path}")), None):
        return f'Did you mean "{deeper}"?'
    return suggest(path, known) if known else "The file holds no numbers outside long lists."
