"""Warm shells for very short jobs, where starting bash and reading the script would be most of the work.

A job's script still runs in a process of its own, records its own outcome and outlives the launcher.
"""

from __future__ import annotations

import contextlib
import os
import queue
import subprocess
import threading
from collections.abc import Callable

from launcher import script

SHORT_S = 0.25  # a stage gets workers while its latest job took less than this

_SCRIPT = os.path.join(os.path.dirname(script.__file__), "worker.sh")


class Worker:
    def __init__(self, folder: str, environment: dict[str, str], idle: list[Worker]) -> None:
        pipe = subprocess.PIPE
        self._shell = subprocess.Popen(
            ["bash", _SCRIPT, folder],
            bufsize=0,
            stdin=pipe,
            stdout=pipe,
            stderr=subprocess.DEVNULL,
            env=environment,
            cwd="/",
            start_new_session=True,
        )
        assert self._shell.stdin and self._shell.stdout
        self._requests, self._answers = self._shell.stdin, self._shell.stdout
        self._idle, self._heard = idle, b""
        self._endings: queue.SimpleQueue[Callable[[bool], None] | None] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def start(self, script_name: str, attempt: int, port: int | None) -> int | None:
        """The pid of the job's script, or None if this worker is dead. Follow it with `when_ended`."""
        with contextlib.suppress(BrokenPipeError):
            self._requests.write(os.fsencode(f"{script_name} {attempt} {port}\n"))
            if pid := self._line():
                return int(pid)
        self.close()
        return None

    def when_ended(self, call: Callable[[bool], None]) -> None:
        """`call` runs in another thread. It is told whether the script has surely ended, or only this worker."""
        self._endings.put(call)

    def close(self) -> None:
        self._endings.put(None)

    def _line(self) -> bytes | None:
        while b"\n" not in self._heard:
            if not (more := self._answers.read(64)):
                return None
            self._heard += more
        line, _, self._heard = self._heard.partition(b"\n")
        return line

    def _listen(self) -> None:
        with self._shell:
            while call := self._endings.get():
                ended = self._line() is not None
                self._idle.append(self)
                call(ended)


class Workers:
    def __init__(self, folder: str, environment: dict[str, str]) -> None:
        self._folder, self._environment = folder, environment
        self._idle: list[Worker] = []
        self._all: list[Worker] = []

    def take(self) -> Worker:
        if self._idle:
            return self._idle.pop()
        self._all.append(Worker(self._folder, self._environment, self._idle))
        return self._all[-1]

    def close(self) -> None:
        """Each ends once its job has."""
        for worker in self._all:
            worker.close()
