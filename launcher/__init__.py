"""Describe an ML study once, and run it as a graph of jobs. These names and the command line are all that is public."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from launcher.api import Refusal, Run, open_run, plan_sweep, run_sweep

__all__ = ["Refusal", "Run", "open_run", "plan_sweep", "run_sweep"]


def __getattr__(name: str) -> object:
    """They are loaded on first use, as every command imports this package."""
    if name not in __all__:
        raise AttributeError(f"module 'launcher' has no attribute {name!r}")
    from launcher import api

    return getattr(api, name)


def __dir__() -> list[str]:
    return list(__all__)
