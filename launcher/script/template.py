"""Bash templates, and the pieces that are written into them."""

from __future__ import annotations

import functools
import os

GRACE_S = 10  # between SIGTERM and SIGKILL


@functools.cache
def template(name: str) -> tuple[str, str]:
    """What stands before and after the part for one job. `name` is a file of this folder, or an absolute path."""
    with open(os.path.join(os.path.dirname(__file__), name), encoding="utf-8") as file:
        head, _, rest = file.read().partition("# >>> this job\n")
    return head, rest.partition("# <<< this job\n")[2]


def array(rows: list[str]) -> str:
    return "(" + " ".join(rows) + ")" if len(rows) < 2 else "(\n    " + "\n    ".join(rows) + "\n)"


def here(end: str, text: str) -> str:
    while end in text:
        end += "_"
    return f"<<'{end}'\n{text}\n{end}\n"
