"""One job of a Hydra multirun: python -m hydra_plugins._launcher_job JOB_DIR

Hydra does not scan a module whose name starts with _. This one imports nothing of the launcher, to start fast.
"""

from __future__ import annotations

import functools
import gc
import importlib
import json
import os
import pickle
import runpy
import sys
from collections.abc import Callable
from typing import Any

CALL, RETURN, VALUE = "call.pkl", "return.pkl", "value.json"


def failure_file(attempt: int | str) -> str:
    return f"failure.{attempt}.pkl"


def dumps(value: Any) -> bytes:
    """By reference where that works: a class of the user's script then stays the same class in both processes."""
    try:
        return pickle.dumps(value)
    except Exception:
        import cloudpickle

        return bytes(cloudpickle.dumps(value))


def write(path: str, data: bytes) -> None:
    with open(f"{path}.tmp", "wb") as file:
        file.write(data)
    os.replace(f"{path}.tmp", path)


def main(job_dir: str) -> None:
    with open(os.path.join(job_dir, CALL), "rb") as file:
        call = pickle.load(file)
    sys.path[:] = dict.fromkeys([*call["path"], *sys.path[1:]])
    gc.disable()  # importing makes many objects and no garbage
    from hydra._internal import utils
    from hydra._internal.hydra import Hydra

    gc.freeze()
    gc.enable()
    if "function" in call:
        _run(_restored(call), call, job_dir)

    # The program starts as it did for the user, up to its call of the function that @hydra.main wraps.
    def intercept(*, task_function: Callable[[Any], Any], **_: Any) -> None:
        if getattr(task_function, "__qualname__", "") == call["name"]:
            utils._run_app, Hydra.get_mode = originals  # type: ignore[method-assign]
            _run(task_function, call, job_dir)

    originals = utils._run_app, Hydra.get_mode
    utils._run_app, Hydra.get_mode = intercept, lambda *_, **__: None  # type: ignore[assignment,method-assign]
    sys.argv[:] = call["started_with"]
    if call["module"]:
        runpy.run_module(call["module"], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(call["file"], run_name="__main__")
    sys.exit(f"{call['file']} ended without calling {call['name']}()")


def _restored(call: dict[str, Any]) -> Any:
    from hydra.core.singleton import Singleton

    found = pickle.loads(call["function"])
    if isinstance(found, tuple):
        module, name, wrappers = found
        found = getattr(importlib.import_module(module), name)
        for _ in range(wrappers):
            found = found.__wrapped__
    Singleton.set_state(pickle.loads(call["singletons"]))
    return found


def _run(function: Callable[[Any], Any], call: dict[str, Any], job_dir: str) -> None:
    from hydra._internal.callbacks import Callbacks
    from hydra.core.global_hydra import GlobalHydra
    from hydra.core.utils import JobRuntime, JobStatus, run_job, setup_globals
    from hydra.types import HydraContext

    @functools.wraps(function)
    def task(config: Any) -> Any:
        try:
            return function(config)
        except SystemExit as ending:
            if ending.code:
                raise
            return None

    setup_globals()
    JobRuntime.instance().set("name", call["task_name"])
    config = pickle.loads(call["config"])
    callbacks = pickle.loads(call["callbacks"]) or Callbacks(config)
    sys.argv[1:] = call["arguments"]  # a library that starts further ranks from these must not start the multirun
    context = HydraContext(GlobalHydra.instance().config_loader(), callbacks)
    returned = run_job(task, config, "hydra.sweep.dir", "hydra.sweep.subdir", context)

    value, failed = returned._return_value, returned.status is JobStatus.FAILED
    if failed:
        import traceback

        traceback.print_exception(value)
    returned.return_value = _portable(value, failed)
    name = failure_file(os.environ["LAUNCHER_ATTEMPT"]) if failed else RETURN
    if not failed and (numbers := _numbers(value)) is not None:
        write(os.path.join(job_dir, VALUE), json.dumps(numbers).encode())
    write(os.path.join(job_dir, name), dumps(returned))
    gc.freeze()  # spares the collection at exit
    sys.exit(int(failed))


def _portable(value: Any, failed: bool) -> Any:
    """Finished work must not fail on what it returns."""
    try:
        data = dumps(value)
        if failed:
            pickle.loads(data)  # an exception whose __init__ takes arguments of its own dumps, but does not load
    except Exception as error:
        print(f"a {type(value).__name__} cannot be pickled ({error}), so the sweeper gets its text", file=sys.stderr)
        return RuntimeError(f"{type(value).__name__}: {value}") if failed else repr(value)
    return value


def _numbers(value: Any, depth: int = 0) -> Any:
    """What the results table can use of `value`, or None."""
    if hasattr(value, "tolist") and len(getattr(value, "shape", ())) < 2:
        value = value.tolist()
    if isinstance(value, int | float):
        return None if isinstance(value, bool) else value
    if depth < 10 and isinstance(value, list | tuple):
        items = [_numbers(item, depth + 1) for item in value]
        return items if any(item is not None for item in items) else None
    if depth < 10 and hasattr(value, "items"):
        found = {str(key): _numbers(item, depth + 1) for key, item in value.items()}
        return {key: item for key, item in found.items() if item is not None} or None
    return None


if __name__ == "__main__":
    main(sys.argv[1])
