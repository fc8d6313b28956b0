"""Replace a file so that readers see the old text or the new, never a part."""

from __future__ import annotations

import contextlib
import os


def replace_file(path: str, text: str, *, durable: bool = True) -> None:
    """With `durable`, the text is on disk before its name is, so a power cut leaves no empty file."""
    folder, name = os.path.split(path)
    draft = os.path.join(folder, f".{name[:100]}.{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "x", encoding="utf-8", errors="surrogateescape") as file:
            file.write(text)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise
