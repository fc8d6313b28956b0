"""What the NVIDIA driver says. The only user of pynvml."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import pynvml


class Device(NamedTuple):
    number: int  # in PCI bus order; a MIG instance has its card's
    uuid: str  # empty if it cannot be read
    handle: Any = None
    mig: bool = False
    fault: str = ""  # why no job can use it
    model: str = ""


class Reading(NamedTuple):
    lost: bool = False
    used_mib: int | None = None  # None where the driver cannot tell, as with unified memory or WSL
    total_mib: int | None = None  # less what the driver reserves
    exclusive: bool = False  # it takes one process only
    processes: tuple[tuple[int, int], ...] = ()  # pid and MiB. The pid may be of another namespace: never signal it


class NoDriver(Exception):
    pass


def devices() -> list[Device]:
    """Every card, with one in MIG mode replaced by its instances."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        absent = error.value in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)
        raise NoDriver("no NVIDIA driver was found" if absent else f"the NVIDIA driver says: {error}") from None
    # By index, with errors caught per card: a look-up by UUID can fail because another card is lost.
    return [device for index in range(count) for device in _card(index)]


def _card(index: int) -> list[Device]:
    try:
        handle = pynvml.nvmlDeviceGetHandleByIndex(index)
        uuid = pynvml.nvmlDeviceGetUUID(handle)
    except pynvml.NVMLError as error:
        return [Device(index, "", fault=str(error))]
    if _optional(pynvml.nvmlDeviceGetComputeMode, handle) == pynvml.NVML_COMPUTEMODE_PROHIBITED:
        return [Device(index, uuid, handle, fault="its compute mode is Prohibited")]
    model = _optional(pynvml.nvmlDeviceGetName, handle) or ""
    if not (_optional(pynvml.nvmlDeviceGetMigMode, handle) or [0])[0]:
        return [Device(index, uuid, handle, model=model)]
    slots = range(_optional(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) or 0)
    parts = filter(None, (_optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, slot) for slot in slots))
    named = ((part, _optional(pynvml.nvmlDeviceGetUUID, part)) for part in parts)
    instances = [
        Device(index, name, part, mig=True, model=f"{model} {_optional(pynvml.nvmlDeviceGetName, part) or ''}")
        for part, name in named
        if name
    ]
    return instances or [Device(index, uuid, handle, fault="it is in MIG mode and has no instances")]


def read(device: Device) -> Reading:
    try:
        pynvml.nvmlDeviceGetUUID(device.handle)
        try:
            # Version 2 leaves out what the driver reserves, as nvidia-smi does.
            memory = pynvml.nvmlDeviceGetMemoryInfo(device.handle, pynvml.nvmlMemory_v2)
        except pynvml.NVMLError:
            memory = pynvml.nvmlDeviceGetMemoryInfo(device.handle)
    except pynvml.NVMLError as error:
        if error.value in (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_INVALID_ARGUMENT):
            return Reading(lost=True)
        memory = None
    exclusive = _optional(pynvml.nvmlDeviceGetComputeMode, device.handle) == pynvml.NVML_COMPUTEMODE_EXCLUSIVE_PROCESS
    used, total = (memory.used >> 20, memory.used + memory.free >> 20) if memory else (None, None)
    return Reading(False, used, total, exclusive, _processes(device))


def _processes(device: Device) -> tuple[tuple[int, int], ...]:
    # The unversioned call raises something other than NVMLError on an older driver.
    calls = (getattr(pynvml, f"nvmlDeviceGetComputeRunningProcesses_v{version}", None) for version in (3, 2))
    found = next(filter(None, (_optional(call, device.handle) for call in calls if call)), ())
    return tuple((process.pid, (process.usedGpuMemory or 0) >> 20) for process in found)


def _optional(call: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return call(*arguments)
    except pynvml.NVMLError:
        return None
