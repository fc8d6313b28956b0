"""Config files as Hydra sees them.

Hydra works out which files make up the config, in which order and at which package. It is shown only
each file's header and defaults list: OmegaConf would lose the text and the line of every other value.
"""

from __future__ import annotations

import os
import re
from typing import Any

from hydra._internal.config_repository import ConfigRepository
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.core.object_type import ObjectType
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from launcher.errors import Place, Refusal
from launcher.files.text import read_text, shown
from launcher.files.yamltree import Items, Mapping, Node, Scalar, is_null, parse_yaml

MAX_CONFIG_BYTES = 16 << 20
MAX_DEFAULTS = 1000
SUFFIXES = (".yaml", ".yml")

_PACKAGE_HEADER = re.compile(r"\s*#\s*@package\s+(\S+)\s*")


class Source(FileConfigSource):
    """One directory of configs. `extra` maps further config names to files anywhere."""

    def __init__(self, directory: str, extra: dict[str, str] | None = None) -> None:
        super().__init__("launcher", f"file://{directory}")
        self.extra = extra or {}
        self.trees: dict[str, Mapping] = {}
        self.defaults_places: dict[str, Place] = {}

    def file(self, config_path: str) -> str | None:
        if config_path in self.extra:
            return self.extra[config_path]
        stem = os.path.join(self.path, config_path)
        candidates = [stem] if stem.endswith(SUFFIXES) else [stem + suffix for suffix in SUFFIXES]
        found = [candidate for candidate in candidates if os.path.isfile(candidate)]
        if len(found) > 1:
            raise Refusal(f"{shown(found[1])} has the same name. Keep one of them.", Place(shown(found[0])))
        return os.path.normpath(found[0]) if found else None

    def is_config(self, config_path: str) -> bool:
        return self.file(config_path) is not None

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        names = super().list(config_path, results_filter) if self.is_group(config_path) else []
        return [name.removesuffix(".yml") for name in names]

    def load_config(self, config_path: str) -> ConfigResult:
        file = self.file(config_path)
        assert file is not None
        text = read_text(file, MAX_CONFIG_BYTES)
        tree = parse_yaml(text, shown(file))
        if not isinstance(tree, Mapping):
            raise Refusal("a config file must hold a mapping. Start it with a key, such as stages:.", tree.place)
        defaults = tree.pop("defaults", None)
        self.trees[config_path] = tree
        self.defaults_places[config_path] = tree.place if defaults is None else defaults.place
        config = OmegaConf.create({"defaults": _defaults_list(defaults)})
        # A whole config, as `--cfg job` prints it, needs no header.
        is_whole = config_path.startswith("sweep/") and isinstance(tree.get("sweep"), Mapping) and "stages" not in tree
        package = _package(text) or ("_global_" if is_whole else None)
        return ConfigResult(self.provider, self.full_path(), config, {"package": package})


class Neighbours(Source):
    """The directory of a sweep file that is given by its path, seen as if it were conf/sweep/."""

    def file(self, config_path: str) -> str | None:
        group, _, rest = config_path.partition("/")
        return super().file(rest) if group == "sweep" else None

    def is_group(self, config_path: str) -> bool:
        group, _, rest = config_path.partition("/")
        return group == "sweep" and super().is_group(rest)

    def list(self, config_path: str, results_filter: ObjectType | None) -> list[str]:
        if not self.is_group(config_path):
            return []
        names = os.listdir(os.path.join(self.path, config_path.partition("/")[2]))
        return [os.path.splitext(name)[0] for name in names if name.endswith(SUFFIXES)]


class Repository(ConfigRepository):
    def __init__(self, sources: list[Source]) -> None:
        self.sources = list(sources)
        self._ours = sources
        self._loaded: dict[str, ConfigResult | None] = {}
        self.last_read: Place | None = None  # the likeliest home of an error that Hydra does not place

    def load_config(self, config_path: str) -> ConfigResult | None:
        if config_path not in self._loaded:
            try:
                self._loaded[config_path] = super().load_config(config_path)
            finally:
                self.last_read = self.defaults_place(config_path) or self.last_read
        return self._loaded[config_path]

    def file(self, config_path: str) -> str:
        return next(file for source in self._ours if (file := source.file(config_path)))

    def tree(self, config_path: str) -> Mapping:
        return next(source.trees[config_path] for source in self._ours if config_path in source.trees)

    def defaults_place(self, config_path: str) -> Place | None:
        return next((s.defaults_places[config_path] for s in self._ours if config_path in s.trees), None)


def _package(text: str) -> str | None:
    """Unlike Hydra, find the header after a byte order mark or an ordinary comment too."""
    for line in text[:10_000].split("\n"):
        if header := _PACKAGE_HEADER.fullmatch(line):
            return header[1]
        if line.strip() not in ("", "---") and not line.lstrip().startswith("#"):
            break
    return None


def _defaults_list(node: Node | None) -> list[Any]:
    if node is None or is_null(node):
        return []
    if not isinstance(node, Items) or len(node) > MAX_DEFAULTS:
        raise Refusal(
            f"this is Hydra's defaults list, a list of at most {MAX_DEFAULTS} configs. "
            'The defaults of every stage go under "common".',
            node.place,
        )

    def data(node: Node) -> Any:
        if isinstance(node, Scalar):
            return None if is_null(node) else node.text
        return [data(item) for item in node] if isinstance(node, Items) else {k: data(v) for k, v in node.items()}

    # Settings of Hydra itself are for the user's own program, which may share the file.
    own = re.compile(r"((override|optional) +)*/?hydra/")
    return [data(entry) for entry in node if not (isinstance(entry, Mapping) and any(map(own.match, entry)))]
