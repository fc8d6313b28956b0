"""One override, with its values as typed."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

from launcher.errors import Place, Refusal
from launcher.files.yamltree import MAX_DEPTH, Node, Scalar

if TYPE_CHECKING:
    from hydra.core.override_parser.types import Glob

_SHAPE = re.compile(r"(\+\+|\+|~|)([^=]+)(?:=(.*))?", re.S)
STRUCTURE = re.compile(r"""[\[{'"]|(choice|range|glob|interval|sort|shuffle|tag|int|str|bool|float)\(""")


class Override(NamedTuple):
    prefix: str  # "", "+", "++" or "~"
    key: str
    value: Node | None
    place: Place
    several: bool = False  # the value lists choices, as in a,b or range(5)
    glob: Glob | None = None


class Swept(Refusal):
    """An override has several values and sets no axis: an error, unless -m asks for a config with each."""

    def __init__(self, override: Override, advice: str) -> None:
        super().__init__(f"{advice} To run each value, add -m.", override.place)
        self.override = override


def parse_override(word: str) -> Override:
    place = Place("command line", 0, word if len(word) <= 80 else word[:77] + "...")
    if re.search("[\\ud800-\\udfff]", word):
        raise Refusal("this is not UTF-8 text. Check the terminal's encoding.", place)
    shape = _SHAPE.fullmatch(word)
    if not shape or (shape[3] is None and shape[1] != "~"):
        raise Refusal("this is not an override. Write NAME=VALUE, with no space around the =.", place)
    prefix, key, text = shape.groups()
    if key.count(".") > MAX_DEPTH:
        raise Refusal(f"the key is nested more than {MAX_DEPTH} deep. Flatten it.", place)
    if text is None:
        return Override(prefix, key, None, place)
    if not re.search(r"""[,\\]|^\s|\s$""", text) and not STRUCTURE.match(text):
        return Override(prefix, key, Scalar(text, place, quoted=not text), place)
    if re.fullmatch(r"'[^'\\]*'", text):
        return Override(prefix, key, Scalar(text[1:-1], place, quoted=True), place)
    from launcher.sweep.grammar import parse  # it imports Hydra, which is slow

    return parse(prefix, key, text, place)
