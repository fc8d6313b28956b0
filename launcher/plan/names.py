"""The names that a job adds to templates: its axes, its vars, `out`, `parent` and `job`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from launcher.errors import Refusal, suggest
from launcher.files.yamltree import Mapping
from launcher.plan.point import Point
from launcher.rundir.layout import Layout
from launcher.sweep import convert
from launcher.sweep.compiled import Compiled
from launcher.sweep.scope import JOB_NAMES, Key, Scope, UnknownName
from launcher.sweep.values import Value, label, pick

if TYPE_CHECKING:
    from launcher.plan.stage import Edge, Stage

_JOB_FIELDS = ("id", "dir", "config", "python")


class StageScope(Scope):
    def __init__(self, stage: Stage) -> None:
        super().__init__(stage.study)
        self.stage = stage
        self.layers.insert(0, (stage.node, stage.vars))
        self._exported: dict[str, Compiled] = {}

    def job_names(self) -> list[str]:
        return [*self.stage.over, *JOB_NAMES]

    def explain(self, name: str) -> str | None:
        if name in self.study.axes:
            return f'the stage {self.stage.name} is not over the axis "{name}". Add it to that stage\'s "over".'
        if name in self.stage.outputs:
            return f'nothing is named "{name}". Did you mean "out.{name}"?'
        return None

    def per_job(self, read: Callable[[Point], Value]) -> Callable[[Point], Value]:
        def remembered(point: Point) -> Value:
            memo = point.memo
            if read not in memo:
                memo[read] = read(point)
            return memo[read]

        return remembered

    def job_value(self, name: str, rest: Sequence[Key]) -> Compiled | None:
        if name in self.stage.over:
            return self._axis(name, rest)
        if name not in JOB_NAMES:
            return None
        needed = 2 if name == "parent" else 1
        keys = [self._fixed_key(key) for key in rest[:needed]]
        if len(keys) < needed:
            example = {"job": "job.id", "out": "out.NAME", "parent": "parent.STAGE.NAME"}[name]
            raise Refusal(f'"{name}" is not a value by itself. Write ${{{example}}}.')
        if name == "parent":
            return self._parent(keys[0], keys[1], rest[2:])
        return self.follow(self._job(keys[0]) if name == "job" else self._out(keys[0]), rest[1:], name)

    def _fixed_key(self, key: Key) -> str:
        if isinstance(key, str):
            return key
        if not key.constant:
            raise Refusal("the name of a parent or an output cannot differ between jobs. Choose with ${calc:...}.")
        return label(key.read(None))

    def _axis(self, name: str, rest: Sequence[Key]) -> Compiled:
        def read(point: Point) -> Value:
            if name not in point.axes:
                raise Refusal(f'the axis "{name}" has no value yet. Put it earlier in "over".')
            return point.axes[name]

        found = self.follow(Compiled(read, name, varies=True), rest, name)
        if rest and all(isinstance(key, str) for key in rest):
            return found.as_setting(".".join(map(str, [name, *rest])))
        return found

    def _job(self, field: str) -> Compiled:
        if field == "snapshot":
            raise Refusal('"job.snapshot" is not available in this version. Remove it.')
        if field not in _JOB_FIELDS:
            raise UnknownName(f'job has no "{field}". {suggest(field, _JOB_FIELDS)}')
        if field == "config" and "config" not in self.stage.given:
            raise Refusal(f'the stage {self.stage.name} has no "config" to write to ${{job.config}}. Add one.')

        def read(point: Point) -> Value:
            if not point.real:
                return f"@job.{field}@"
            point.uses_job = True
            if field == "python":
                return sys.executable
            if point.id is None:
                raise Refusal(f"job.{field} is not known yet here. Build this value from axes and vars.")
            if field == "id":
                return point.id
            point.uses_dir = True
            layout = Layout(self.study.run_dir)
            return layout.job_dir(point.id) if field == "dir" else layout.job_config(point.id)

        return Compiled(read, f"job.{field}", varies=True)

    def _out(self, name: str) -> Compiled:
        if name not in self.stage.outputs:
            raise UnknownName(
                f'the stage {self.stage.name} has no output "{name}". {suggest(name, self.stage.outputs)}'
            )
        path = self.output_path(name)
        return Compiled(lambda point: self._seen_from_here(path.read(point)), "out", [path], varies=True)

    def output_path(self, name: str) -> Compiled:
        if name not in self._exported:
            node = self.stage.outputs[name]["path"]
            path = self.compile(node, (self.stage.node,))
            self._exported[name] = Compiled(
                self.per_job(path.reader(convert.path, node.place)), "", [path], varies=True
            )
        return self._exported[name]

    def _seen_from_here(self, path: Value) -> Value:
        """A job with a `cwd` of its own cannot use paths that are relative to the root."""
        if "cwd" in self.stage.given and isinstance(path, str) and not path.startswith("@job."):
            return os.path.join(self.study.root, path)
        return path

    def _parent(self, alias: str, name: str, rest: Sequence[Key]) -> Compiled:
        edges = self.stage.edges
        if alias not in edges:
            advice = suggest(alias, edges) if edges else 'Name it in "after".'
            raise UnknownName(f'the stage {self.stage.name} has no parent "{alias}". {advice}')
        edge, source = edges[alias], f"parent.{alias}.{name}"
        other = edge.parent
        known = [*other.outputs, *other.over, *other.vars]
        if name not in known and name not in self.study.vars:
            raise UnknownName(f'the stage {other.name} has no output, var or axis "{name}". {suggest(name, known)}')
        keys = [Compiled(lambda _, key=key: key, key) if isinstance(key, str) else key for key in rest]  # type: ignore[misc]
        default = None if edge.default is None else self.compile(edge.default, (self.stage.node,))
        is_output = name in other.outputs
        # The parent may be this very stage, so its side is compiled when it is first read.
        theirs: list[Compiled] = []

        def of(parent: Point, point: Point) -> Value:
            if not theirs:
                theirs.append(other.scope.output_path(name) if is_output else other.scope.lookup([name]))
            value = theirs[0].read(parent if point.real else parent.twin())
            point.uses_job |= parent.uses_job
            return inside(self._seen_from_here(value) if is_output else value, point)

        def inside(value: Value, point: Point) -> Value:
            for key in keys if not edge.fan_in or index is None else ():
                value = pick(value, label(key.read(point)), source)
            return value

        # After a fan-in, a number picks one of the parents and a name picks a field of each.
        index = rest[0] if rest and isinstance(rest[0], str) and rest[0].lstrip("-").isdecimal() else None

        def read(point: Point) -> Value:
            if point.links is None:
                raise Refusal(f"{source} is not known yet here. Build this value from axes and vars.")
            if point.blind and edge.fan_in:
                return [f"@{source}@"]
            parents = point.links[alias].points
            if not parents and (default or not edge.fan_in):
                value = _stand_in(edge, default, name, point)
                return inside(value, point) if isinstance(value, dict) else value
            if not edge.fan_in:
                return of(parents[0], point)
            value = [of(parent, point) for parent in parents]
            for key in keys if index is not None else ():
                value = pick(value, label(key.read(point)), source)
            return value

        return Compiled(read, source, [*keys, *([default] if default else [])], varies=True)


def _stand_in(edge: Edge, default: Compiled | None, name: str, point: Point) -> Value:
    if default is None:
        raise Refusal(
            f'{point} has no {edge.parent.name} parent to take "{name}" from. Give this entry a "default".',
            edge.place,
        )
    value = default.read(point)
    return pick(value, name, "default") if isinstance(edge.default, Mapping) else value
