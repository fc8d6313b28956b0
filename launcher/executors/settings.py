"""Read the config's `executor` mapping, whose values may be templates."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from launcher.files.yamltree import Mapping
from launcher.sweep import convert, schema
from launcher.sweep.scope import Around, Scope
from launcher.sweep.values import Value

T = TypeVar("T")


class Section:
    def __init__(self, scope: Scope, node: Mapping, around: Around = ()) -> None:
        self.scope = scope
        self.node = node
        self._around = (*around, node)

    def inside(self, key: str, keys: tuple[str, ...] | None = None) -> Section:
        return Section(self.scope, schema.section(self.node, key, keys), self._around)

    def read(self, key: str, reader: Callable[[Value], T]) -> T | None:
        if (node := schema.given(self.node, key)) is None:
            return None
        return self.scope.compile(node, self._around).reader(convert.optional(reader), node.place)(None)
