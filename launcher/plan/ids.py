"""Job ids: readable, and safe as file names whatever the values hold."""

from __future__ import annotations

import re

from launcher.sweep.compiled import digest

MAX_ID_BYTES = 180  # leaves room for suffixes within a file name's 255

_UNSAFE = re.compile(r"^[-.+]+|[^\w.+=@:-]+")
_is_safe = re.compile(r"[\w=@:][\w.+=@:-]*").fullmatch


def safe_id(wanted: str) -> str:
    """`wanted` if it is safe. Else its safe part and a digest of the whole, so that it stays unique."""
    if _is_safe(wanted) and len(wanted.encode()) <= MAX_ID_BYTES:
        return str(wanted)
    safe = _UNSAFE.sub("-", wanted)
    short = safe.strip("-").encode()[: MAX_ID_BYTES // 2].decode(errors="ignore")
    return with_suffix(short.lstrip(".+-") or "job", wanted)


def with_suffix(name: str, distinction: str) -> str:
    return f"{name}_{digest(distinction)[:8]}"
