"""Read a value as the kind that a key takes, or say what that key takes."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from typing import TypeVar

from launcher.errors import Refusal, notice, suggest
from launcher.sweep.values import BOOLEAN_WORDS, Value, is_none, label, number, text

T = TypeVar("T")

_UNIT_S = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_AMOUNT = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?"
_WITH_UNITS = re.compile(rf"(?:{_AMOUNT}d ?)?(?:{_AMOUNT}h ?)?(?:{_AMOUNT}m(?:in)? ?)?(?:{_AMOUNT}s)?")
_SLURM_TIME = re.compile(r"(?:([0-9]{1,5})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})")
_MEMORY = re.compile(rf"{_AMOUNT}(?:([kmgt])(?:i?b?))?")


def optional(read: Callable[[Value], T]) -> Callable[[Value], T | None]:
    return lambda value: None if is_none(value) else read(value)


def single(value: Value) -> str:
    if isinstance(value, list):
        raise Refusal("this takes one value, not a list. Quote text that starts with [.")
    found = text(value)
    if "\0" in found:
        raise Refusal("the value holds a NUL character, which no program can be given. Remove it.")
    return found


def path(value: Value) -> str:
    found = single(value)
    if not found or (is_none(value) and found != "~"):
        raise Refusal("the path is empty. Give one.")
    note_variable(found)
    return os.path.expanduser(found) if found[0] == "~" else found


def note_variable(written: str) -> None:
    if "$" in written and (found := re.search(r"(?:^|/)\$([A-Z_][A-Z0-9_]*)(?:/|$)", written)):
        notice(f"${found[1]} in a path or a var is plain text, as no shell reads it. Use ${{oc.env:{found[1]}}}.")


def boolean(value: Value) -> bool:
    word = label(value).lower()
    found = {"1": True, "0": False}.get(word, BOOLEAN_WORDS.get(word))
    if found is None:
        raise Refusal(f'"{label(value)}" is not a boolean. Write true or false (or yes/no, 1/0).')
    return found


def whole(least: int) -> Callable[[Value], int]:
    def read(value: Value) -> int:
        found = number(label(value))
        if found is None or not least <= found < 1 << 62 or found != int(found):
            raise Refusal(f'"{label(value)}" does not fit. Write a whole number, {least} or more.')
        return int(found)

    return read


def choice(*options: str) -> Callable[[Value], str]:
    def read(value: Value) -> str:
        if label(value) not in options:
            raise Refusal(f'"{label(value)}" is not one of the choices. {suggest(label(value), options)}')
        return label(value)

    return read


def duration_s(value: Value) -> int | None:
    """Seconds, rounded up; None for no limit."""
    written = label(value).strip().lower()
    if written in ("unlimited", "infinite"):
        return None
    if slurm := _SLURM_TIME.fullmatch(written):
        parts = [int(part) for part in slurm[2].split(":")]
        units = (3600, 60, 1) if slurm[1] or len(parts) == 3 else (60, 1)
        return int(slurm[1] or 0) * 86400 + sum(p * u for p, u in zip(parts, units, strict=False)) or None
    if written and (found := _WITH_UNITS.fullmatch(written)):
        amounts = zip(found.groups(), _UNIT_S.values(), strict=True)
        return math.ceil(round(sum(float(amount or 0) * unit for amount, unit in amounts), 6)) or None
    raise Refusal(f'"{label(value)}" is not a time. Write 90m, 2h, 12:00:00, 1-12:00:00 or whole minutes.')


def memory_bytes(value: Value) -> int:
    """A bare number is MiB, as in Slurm."""
    found = _MEMORY.fullmatch(label(value).strip().lower())
    if not found or not float(found[1]):
        raise Refusal(f'"{label(value)}" is not an amount of memory. Write 500M, 1.5G or 4GiB.')
    return math.ceil(float(found[1]) * 1024.0 ** ("kmgt".index(found[2] or "m") + 1))


def memory_mib(value: Value) -> int:
    return math.ceil(memory_bytes(value) / (1 << 20))
