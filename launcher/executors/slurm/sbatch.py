"""Hand one script to Slurm: directly, or through submitit."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any

from launcher.executors.slurm.commands import SlurmError, environment, own_words, run, submitted_id
from launcher.executors.slurm.headers import overruled_variables


def test_only(script: str) -> str:
    """What sbatch says of a script that it would take. Nothing is queued."""
    return run("sbatch", "--test-only", stdin=script, env=environment(overruled_variables(script))).stderr


def submit(path: str, script: str) -> str:
    return _slurm_id(run("sbatch", "--parsable", path, env=environment(overruled_variables(script))).stdout)


def submit_through_submitit(path: str, script: str, folder: str) -> str:
    import submitit

    kept = environment(overruled_variables(script))

    class Executor(submitit.SlurmExecutor):
        """submitit's own script would need Python on the node, and a pickle that is put in place after sbatch."""

        def _make_submission_file_text(self, command: str, uid: str) -> str:
            return script

        def _make_submission_command(self, submission_file_path: Path) -> list[str]:
            # From our copy, whose name finds the job again if the answer is lost.
            return ["env", *(f"--unset={name}" for name in os.environ if name not in kept), "sbatch", path]

        @staticmethod
        def _get_job_id_from_submission_command(string: Any) -> str:
            return _slurm_id(string)

        @classmethod
        def affinity(cls) -> int:
            return 2  # srun is not used

    os.makedirs(folder, exist_ok=True)
    try:
        with open(os.devnull, "w") as nowhere, contextlib.redirect_stderr(nowhere):
            return Executor(folder)._submit_command("").job_id
    except submitit.core.utils.FailedJobError as error:
        raise SlurmError(own_words(str(error)) or "sbatch gave no answer") from None


def _slurm_id(output: str) -> str:
    if not (slurm_id := submitted_id(output)):
        raise SlurmError(f"sbatch gave no answer with a job id in it: {own_words(output)}")
    return slurm_id
