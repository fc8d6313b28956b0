"""What a user asked for: enough to compose the same config again."""

from __future__ import annotations

from typing import Any, NamedTuple


class Request(NamedTuple):
    directory: str  # where the launcher was started; the paths below may be relative to it
    file: str | None = None  # a sweep file, instead of +sweep=NAME
    overrides: tuple[str, ...] = ()
    config_dirs: tuple[str, ...] = ()
    config: dict[str, Any] | None = None  # laid over the composed config; it may hold the whole sweep
    name: str | None = None  # of a sweep that `config` holds
    multirun: bool = False
    standalone: bool = False  # the user's config.yaml is another program's, and is left out
    swept: dict[str, dict[str, str]] | None = None  # by job id, where a Hydra sweeper chose the combinations
