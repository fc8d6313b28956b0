"""Name a process so that it is still recognised after its pid has been reused."""

from __future__ import annotations

import functools
import os
from typing import NamedTuple


class Process(NamedTuple):
    host: str
    boot: str  # the kernel's boot id, "/", and when pid 1 started, which tells containers apart
    pid: int
    start: int  # in clock ticks since boot

    def is_here(self) -> bool:
        return self.boot == _boot()

    def alive(self) -> bool | None:
        """None if it belongs to another machine or container, and so cannot be seen from here."""
        if self.is_here():
            found = _start(self.pid)
            if found is None and _hidden(self.pid):
                return None
            return found == self.start
        rebooted = self.host == os.uname().nodename and self.boot.split("/")[0] != _boot().split("/")[0]
        return False if rebooted else None


def identify(pid: int) -> Process:
    return Process(os.uname().nodename, _boot(), pid, _start(pid) or 0)


@functools.cache
def _boot() -> str:
    try:
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as file:
            boot_id = file.read().strip()
    except OSError:
        boot_id = os.uname().nodename
    return f"{boot_id}/{_start(1) or 0}"


def _start(pid: int) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            fields = file.read().rpartition(b") ")[2].split()
    except OSError:
        return None
    return int(fields[19]) if fields and fields[0] not in (b"Z", b"X") else None


def _hidden(pid: int) -> bool:
    """With /proc mounted `hidepid`, another user's process shows only by refusing a signal."""
    try:
        os.kill(pid, 0)
    except PermissionError:
        return not os.path.exists(f"/proc/{pid}")
    except OSError:
        pass
    return False
