"""Ask the hosts what they have, and whether they see the launcher's files."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from launcher.executors.ssh.inventory import Host
from launcher.executors.ssh.link import HostError, Link
from launcher.executors.ssh.settings import Settings
from launcher.files.atomic import replace_file
from launcher.rundir.layout import Layout
from launcher.rundir.placements import Route

T = TypeVar("T")
R = TypeVar("R")


class Card(NamedTuple):
    used_mib: int = 0
    total_mib: int | None = None
    model: str | None = None  # None if nvidia-smi does not show it


@dataclass
class Machine:
    host: Host
    route: Route
    cpus: int = 0
    mem_mib: int = 0
    cards: dict[str, Card] = field(default_factory=dict)
    shares_run_dir: bool = False
    shares_root: bool = False
    problem: str | None = None  # why it gets no jobs just now
    retired: bool = False  # nor later in this launch


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    with ThreadPoolExecutor(64) as pool:
        return list(pool.map(work, items))


def describe(host: Host, settings: Settings, *, with_gpus: bool) -> Machine:
    machine = Machine(host, settings.route(host))
    try:
        answer = Link(machine.route).call("probe.sh", "describe", str(int(with_gpus)))
    except HostError as error:
        machine.problem, machine.retired = str(error), True
        return machine
    cpus, kib, *rows = answer.decode(errors="replace").splitlines()
    machine.cpus = host.cpus or settings.cpus or int(cpus)
    machine.mem_mib = settings.mem_mib or int(kib) >> 10
    shown: dict[str, Card] = {}
    for fields in ([word.strip() for word in row.split(",", 4)] for row in rows):
        if len(fields) == 5 and fields[0].isdecimal():
            used, total = (int(word) if word.isdecimal() else None for word in fields[2:4])
            shown[fields[0]] = shown[fields[1]] = Card(used or 0, total, fields[4])
    names = next((n for n in (host.gpus, settings.gpus) if n is not None), [n for n in shown if n.isdecimal()])
    # With no driver to ask, a list is taken on trust.
    machine.cards = {n: shown.get(n, Card()) for n in names if n in shown or not shown or not n.isdecimal()}
    return machine


def settle(machines: list[Machine], layout: Layout, root: str) -> None:
    """Find out which hosts see the run directory and the root, and make both on the others."""
    os.makedirs(layout.placements, exist_ok=True)
    if not os.path.exists(file := f"{layout.placements}/identity"):
        replace_file(file, f"{os.urandom(8).hex()}\n")
    with open(file, encoding="ascii") as opened:
        identity = opened.read().strip()
    token = f".launcher-probe-{os.urandom(8).hex()}"

    def ask(machine: Machine) -> None:
        try:
            answer = Link(machine.route).call("probe.sh", "settle", layout.path, identity, root, token)
            machine.shares_run_dir, machine.shares_root = (word == b"1" for word in answer.split())
        except HostError as error:
            machine.problem, machine.retired = str(error), True

    try:
        replace_file(f"{layout.path}/{token}", "", durable=False)
        with contextlib.suppress(OSError):  # a root that cannot be written is compared file by file
            replace_file(f"{root}/{token}", "", durable=False)
        in_parallel(ask, [machine for machine in machines if not machine.retired])
    finally:
        for folder in (layout.path, root):
            with contextlib.suppress(OSError):
                os.unlink(f"{folder}/{token}")
