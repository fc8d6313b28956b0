"""The standard streams. With --json, stdout gets one object and everything for people goes to stderr."""

from __future__ import annotations

import contextlib
import json
import logging
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from launcher.text import printable


class Output:
    def __init__(self, as_json: bool = False, people: TextIO | None = None) -> None:
        self.as_json = as_json
        self._people = people

    @property
    def people(self) -> TextIO:
        return self._people or (sys.stderr if self.as_json else sys.stdout)

    def say(self, text: str) -> None:
        write(self.people, text)

    def document(self, data: Any) -> None:
        write(sys.stdout, json.dumps(data))


def write(file: TextIO, text: str) -> None:
    # A reader that has gone, as after `| head` or a dropped connection, changes no outcome.
    with contextlib.suppress(OSError):
        print(text, file=file, flush=True)


@contextlib.contextmanager
def notices_shown(seen: set[str] | None = None) -> Iterator[None]:
    """Print notices for a while, however the calling program has set up its logging."""
    logger, handler = logging.getLogger("launcher"), _Notices(set() if seen is None else seen)
    before = logger.propagate, logger.disabled, logger.level
    logger.propagate = logger.disabled = False
    logger.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate, logger.disabled = before[:2]
        logger.setLevel(before[2])


class _Notices(logging.Handler):
    """Prints each notice once."""

    def __init__(self, seen: set[str]) -> None:
        super().__init__()
        self._seen = seen

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._seen:
            self._seen.add(message)
            write(sys.stderr, printable(f"notice: {message}"))
