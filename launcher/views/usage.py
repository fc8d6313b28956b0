"""What was asked for, beside what was used."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from launcher.text import duration

LEGEND = "Cells are used / asked for. Time and memory are the most of any attempt; cores and GPU load are means."


def hours_line(hours: dict[str, float]) -> str:
    return f"{_hours(hours['used'])} GPU hours used, {_hours(hours['lost'])} lost to failures"


def _hours(amount: float) -> str:
    return (
        f"{amount:,.1f}" if amount >= 1 else f"{amount:.2g}" if amount >= 1e-4 else f"{amount:.6f}" if amount else "0"
    )


def _memory(mib: float) -> str:
    return f"{mib / 1024:.1f}G" if mib >= 1024 else f"{mib:.0f}M"


def cells(document: dict[str, Any]) -> list[list[str]]:
    rows = [["stage", "attempts", "GPU h", "lost", "time", "cores", "memory", "GPU memory", "GPU load"]]
    forms: dict[str, Callable[[float], str]] = {
        **{"time_s": duration, "cpus": lambda cores: f"{round(cores, 1):g}"},
        **{"mem_mib": _memory, "gpu_mem_mib": _memory},
    }
    for stage in document["stages"]:
        used, asked, load = stage["used"], stage["asked"], stage["used"]["gpu_utilisation"]
        pairs = [
            ("-" if used[key] is None else form(used[key])) + (f" / {form(asked[key])}" if asked[key] else "")
            for key, form in forms.items()
        ]
        hours = [_hours(stage["gpu_hours"][key]) for key in ("used", "lost")]
        busy = ("-" if load is None else f"{load:.0f}%") + (f" of {asked['gpus']:g}" if asked["gpus"] else "")
        rows.append([stage["stage"], f"{stage['attempts']:,}", *hours, *pairs, busy])
    return rows
