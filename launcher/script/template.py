"""Bash templates, and the pieces that are written into them."""

from __future__ import annotations

import functools
import os
import re

GRACE_S = 10  # between SIGTERM and SIGKILL

_INCLUDED = re.compile(r"^# shellcheck source=.*\nsource (\w+\.sh)\n", re.M)


@functools.cache
def template(name: str) -> tuple[str, str]:
    """What stands before and after the part for one job. `name` is a file of this folder, or an absolute path."""
    head, _, rest = _INCLUDED.sub(_included, _read(name)).partition("# >>> this job\n")
    return head, rest.partition("# <<< this job\n")[2]


def _read(name: str) -> str:
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        return file.read()


def _included(source: re.Match[str]) -> str:
    """A generated script stands alone, so it gets the text of what it sources, less the heading."""
    return _read(source[1]).partition("\n\n")[2]


def array(rows: list[str]) -> str:
    return "(" + " ".join(rows) + ")" if len(rows) < 2 else "(\n    " + "\n    ".join(rows) + "\n)"


def here(end: str, text: str) -> str:
    while end in text:
        end += "_"
    return f"<<'{end}'\n{text}\n{end}\n"
