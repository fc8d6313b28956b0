"""Small pieces of text for people, safe to print whatever a job or a user wrote."""

from __future__ import annotations

import itertools
import os
import re
import unicodedata
from collections.abc import Sequence

_ESCAPES = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """`text` with nothing left that could steer a terminal."""
    return _CONTROLS.sub("\N{REPLACEMENT CHARACTER}", _ESCAPES.sub("", text))


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{max(seconds, 0):.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes}m{seconds:02d}s" if minutes < 60 else f"{minutes // 60:,}h{minutes % 60:02d}m"


def log_end(path: str, lines: int = 12, most_bytes: int = 16384) -> list[str]:
    """The last lines of a log of any size, with each progress bar in its final state."""
    try:
        with open(path, "rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - most_bytes))
            text = file.read(most_bytes).decode(errors="replace")
    except OSError:
        return []
    shown = (printable(line.rstrip("\r").rpartition("\r")[2][:2000])[:400] for line in reversed(text.split("\n")))
    return list(itertools.islice(filter(str.strip, shown), lines))[::-1]


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def columns(rows: Sequence[Sequence[str]]) -> str:
    """A table whose first column is text and whose others are numbers."""
    widths = [max(map(width, column)) for column in zip(*rows, strict=True)]
    padded = ([(cell, " " * (size - width(cell))) for cell, size in zip(row, widths, strict=True)] for row in rows)
    return "\n".join(
        "  ".join(pad + cell if i else cell + pad for i, (cell, pad) in enumerate(row)).rstrip() for row in padded
    )
