"""The standard streams. With --json, stdout gets one object and everything for people goes to stderr."""

from __future__ import annotations

import contextlib
import json
import logging
import sys
from typing import Any, TextIO

from launcher.views.text import printable


class Output:
    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json

    @property
    def people(self) -> TextIO:
        return sys.stderr if self.as_json else sys.stdout

    def say(self, text: str) -> None:
        write(self.people, text)

    def document(self, data: Any) -> None:
        write(sys.stdout, json.dumps(data))


def write(file: TextIO, text: str) -> None:
    # A reader that has gone, as after `| head` or a dropped connection, changes no outcome.
    with contextlib.suppress(OSError):
        print(text, file=file, flush=True)


class Notices(logging.Handler):
    """Prints each notice once."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._seen:
            self._seen.add(message)
            write(sys.stderr, printable(f"notice: {message}"))
