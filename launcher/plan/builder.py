"""Turn a stage's points into jobs. Its templates are compiled once, here."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import yaml

from launcher.errors import Refusal
from launcher.files.yamltree import Node
from launcher.plan.command import Command
from launcher.plan.ids import safe_id
from launcher.plan.job import ALL_GPUS, Job, Output, Resources
from launcher.plan.point import Point
from launcher.plan.stage import Stage
from launcher.script.quoting import quote
from launcher.sweep import convert, schema
from launcher.sweep.compiled import Compiled, digest, once
from launcher.sweep.values import Value, is_none, label, number, text, to_data, words

_ROOT = "@root@"
_LIMITS = ("min_files", "min_bytes", "local")
_canonical = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode


class _Definition:
    """The part of a stage that fingerprints cover, with the place of the root left out."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.root = stage.study.root
        self._prefix = self.root.rstrip("/") + "/"
        self._root_pattern = re.compile(rf"(?<![\w./@]){re.escape(self.root)}(?![\w.-])")
        self._root_is_plain = quote(self.root) == self.root
        node, scope, given = stage.node, stage.scope, stage.given
        self.run = Command(scope, given["run"])
        self.setup = Command(scope, given["setup"], lines=True) if "setup" in given else None
        self.paths = {name: scope.output_path(name) for name in stage.outputs}
        extras = {key: scope.compile(given[key], (node,)) for key in ("env", "cwd", "config") if key in given}
        self._extras = {key: extras[key].reader(partial(self._extra, key), given[key].place) for key in extras}
        self._limits = {
            name: {key: scope.compile(output[key], (node, output)) for key in _LIMITS if schema.given(output, key)}
            for name, output in stage.outputs.items()
        }
        parts = [self.run.compiled, *([self.setup.compiled] if self.setup else []), *extras.values()]
        self._whole = Compiled(lambda _: None, stage.name, [*parts, *(self.paths[n] for n in sorted(self.paths))])
        self.recipe = self._whole.recipe
        self._fixed_settings = once(lambda _: self._settings(None, constant=True))
        self._inherited: dict[tuple[Any, ...], dict[str, str]] = {}

    def stored(self, path: str) -> str:
        path = os.path.normpath(path)
        if path.startswith(".."):
            path = os.path.normpath(os.path.join(self.root, path))
        return "." if path == self.root else path.removeprefix(self._prefix)

    def _rootless(self, written: str) -> str:
        return self._root_pattern.sub(_ROOT, written) if self.root in written and self.root != "/" else written

    def digest(self, point: Point, job: Job | None) -> str:
        """Recorded digests must stay valid: a key that is added here may appear only when it is used."""
        reusable = job and self._root_is_plain and self.root not in job.command
        command = job.command if job and reusable else self.run.text(point, self._rootless)
        parts: dict[str, Any] = {"stage": self.stage.name, "axes": point.params}
        parts["run" if self.run.shell else "arguments"] = self._rootless(command)
        if self.setup and (setup := self.setup.text(point, self._rootless)):
            parts["setup"] = self._rootless(setup)
        for key, read in self._extras.items():
            if (value := read(point)) is not None:
                parts[key] = value
        for name, path in self.paths.items():
            limits = {key: label(limit.read(point)) for key, limit in self._limits[name].items()}
            parts[f"out.{name}"] = [self.stored(text(path.read(point))), limits]
        return digest(_canonical(parts))

    def _extra(self, key: str, value: Value) -> Any:
        if not value or is_none(value):
            return None
        if key == "cwd":
            return self._rootless(self.stored(convert.path(value)))
        return self._comparable(_environment(value) if key == "env" else to_data(value))

    def _comparable(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: self._comparable(item) for key, item in data.items()}
        if isinstance(data, list):
            return [self._comparable(item) for item in data]
        return self._rootless(data) if isinstance(data, str) else data

    def _settings(self, point: Point | None, *, constant: bool) -> dict[str, str]:
        found = {}
        for name, compiled in self._whole.settings.items():
            if compiled.constant == constant:
                try:
                    found[name] = _short(self._rootless(label(compiled.read(point))))
                except Refusal:  # it stands in a branch that this job does not take
                    continue
        return found

    def lineage(self, point: Point, parents: list[Job]) -> dict[str, str]:
        """The job's settings, with its ancestors'. Jobs that have the same ones share one copy."""
        own = self._settings(point, constant=False)
        # In a fan-in, the first parent of each stage speaks for the rest.
        firsts = list({parent.stage: parent for parent in reversed(parents)}.values())
        key = (*own.items(), *[id(parent.settings) for parent in firsts])
        if key not in self._inherited:
            settings = {**self._fixed_settings(None), **own}
            for parent in firsts:
                for name, value in parent.settings.items():
                    axis = name.partition(".")[0]
                    if axis not in parent.params or point.params.get(axis) == parent.params[axis]:
                        settings.setdefault(
                            name if settings.get(name, value) == value else f"{parent.stage}.{name}", value
                        )
            self._inherited[key] = settings
        return self._inherited[key]


class Builder:
    def __init__(self, stage: Stage, row_key: Node | None) -> None:
        self.stage = stage
        self._definition = _Definition(stage)
        self.recipe = self._definition.recipe
        node, scope, read = stage.node, stage.scope, stage.reader
        self._id = read(node, "id", convert.single, None)
        self._env = read(node, "env", _environment, dict[str, str]())
        self._cwd = read(node, "cwd", convert.optional(convert.path), None)
        self._config = read(node, "config", _yaml_text, None)
        self._inputs = read(node, "inputs", _paths, tuple[str, ...]())
        self._success = read(node, "success", convert.choice("exit_and_outputs", "outputs"), "exit_and_outputs")
        self._retries = read(node, "retries", convert.whole(0), 0)
        self._max_parallel = read(node, "max_parallel", convert.optional(convert.whole(1)), None)
        self._resources = self._compile_resources()
        self._checks = {
            name: (
                read(output, "min_files", convert.optional(convert.whole(0)), None),
                read(output, "min_bytes", _byte_count, 0),
                read(output, "local", convert.boolean, False),
            )
            for name, output in stage.outputs.items()
        }
        self._row = None if row_key is None else scope.compile(row_key).reader(convert.single, row_key.place)
        for name in stage.vars:  # a mistake in a var is reported even if nothing uses the var yet
            scope.compile(stage.vars[name], (node, stage.vars), name)

    def _compile_resources(self) -> Callable[[Point], Resources]:
        node, read = schema.section(self.stage.node, "resources", schema.RESOURCE_KEYS), self.stage.reader
        readers: tuple[Callable[[Point], Any], ...] = (
            read(node, "gpus", _gpus, 0),
            read(node, "cpus", convert.optional(convert.whole(1)), None),
            read(node, "mem", convert.optional(convert.memory_mib), None),
            read(node, "time", convert.optional(convert.duration_s), None),
            read(node, "cpu_ok", convert.boolean, False),
        )
        nodes = read(node, "nodes", _one_node, None)

        def resources(point: Point) -> Resources:
            nodes(point)
            return Resources(*[reader(point) for reader in readers])

        return once(resources) if self.stage.scope.compile(node, (self.stage.node,)).constant else resources

    def wanted_id(self, point: Point) -> str:
        written = self._id(point)
        return safe_id("_".join([self.stage.name, *point.params.values()]) if written is None else written)

    def job(self, point: Point, parents: list[Job], recipe: str) -> Job:
        assert point.id is not None
        definition, cwd = self._definition, self._cwd(point)
        stored = definition.stored
        job = Job(
            id=point.id,
            stage=self.stage.name,
            params=point.params,
            command=definition.run.text(point),
            shell=definition.run.shell,
            setup=definition.setup.text(point) if definition.setup else "",
            env=self._env(point),
            cwd=cwd and stored(cwd),
            config=self._config(point),
            inputs=tuple(map(stored, self._inputs(point))),
            outputs={
                name: Output(stored(text(definition.paths[name].read(point))), files(point), size(point), local(point))
                for name, (files, size, local) in self._checks.items()
            },
            success=self._success(point),
            retries=self._retries(point),
            resources=self._resources(point),
            max_parallel=self._max_parallel(point),
            after=tuple([parent.id for parent in parents]),
            after_any=tuple([str(parent.id) for parent, any_end in point.waits.items() if any_end]),
            fan_in=tuple([edge.parent.name for edge in self.stage.edges.values() if edge.fan_in]),
            recipe=recipe,
            row=self._row(point) if self._row else None,
        )
        self._check(job)
        job.digest = definition.digest(point.twin() if point.uses_job else point, None if point.uses_job else job)
        job.outline = definition.digest(point.twin(blind=True), None) if job.fan_in else ""
        job.fingerprint = digest("".join([job.digest, *sorted([parent.fingerprint for parent in parents])]))
        job.settings = definition.lineage(point, parents)
        job.uses_dir = point.uses_dir or job.config is not None
        return job

    def _check(self, job: Job) -> None:
        given = self.stage.given
        if not job.command.strip():
            raise Refusal("the command is empty. Write one.", given["run"].place)
        if job.success == "outputs" and not job.outputs:
            raise Refusal('the stage has no outputs to judge it by. Add "outputs".', given["success"].place)
        if job.resources.gpus and "CUDA_VISIBLE_DEVICES" in job.env:
            raise Refusal(
                "the launcher sets CUDA_VISIBLE_DEVICES for each job. Remove it, and choose with executor.gpus=[0,1].",
                given["env"].place,
            )


def _short(value: str) -> str:
    return value if len(value) <= 200 else f"{value[:40]}...{digest(value)[:8]}"


def _gpus(value: Value) -> int:
    found = number(label(value))
    if value == "all":
        return ALL_GPUS
    if found is not None and found > 0 and found % 1:
        raise Refusal("a fraction of a GPU is not available in this version. Write a whole number.")
    if found is None or not 0 <= found < 1 << 31:
        raise Refusal(
            f'"{label(value)}" is not a number of GPUs. Write 0, a count or "all"; executor.gpus says which ones.'
        )
    return int(found)


def _one_node(value: Value) -> None:
    if convert.whole(1)(value) > 1:
        raise Refusal("jobs on several nodes are not available in this version. Write 1.")


def _byte_count(value: Value) -> int:
    found = re.fullmatch(r"([0-9.]+ ?[kmgt])i?b?", label(value).lower())
    return convert.memory_bytes(value) if found else convert.whole(0)(value)


def _paths(value: Value) -> tuple[str, ...]:
    return tuple(map(convert.path, words(list(value.values()) if isinstance(value, dict) else value)))


def _environment(value: Value) -> dict[str, str]:
    if not isinstance(value, dict):
        raise Refusal("this takes a mapping. Write NAME: value, not NAME=value.")
    for name in value:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise Refusal(f'"{name}" cannot be the name of a variable. Use letters, digits and _.')
    return {name: convert.single(text(item)) for name, item in value.items() if not is_none(item)}


def _yaml_text(value: Value) -> str:
    if not isinstance(value, dict):
        raise Refusal("this takes a mapping, which is written to ${job.config}. Write name: value lines.")
    return yaml.dump(to_data(value), Dumper=_Dumper, sort_keys=False, allow_unicode=True)


class _Dumper(yaml.SafeDumper):
    """Also quotes text that PyYAML would read as text but OmegaConf as a number, such as 1e-4."""


_Dumper.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?[0-9_.]+[eE][-+]?[0-9]+$"), list("-+.0123456789")
)
