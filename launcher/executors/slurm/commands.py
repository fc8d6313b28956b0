"""Run Slurm's commands, in an environment that cannot change what they do or print."""

from __future__ import annotations

import os
import re
import subprocess
import time
from collections.abc import Iterable, Mapping

_PATIENCE_S = 120
# What sbatch prints before it sleeps for two minutes on a full cluster.
_CLUSTER_FULL = "temporarily unable to accept job|job queue full"
_NO_CONTACT = re.compile(
    r"Unable to contact|timed out|Zero Bytes|Connection re(fused|set)|Transport endpoint|standby mode|no answer"
    r"|Rate limit exceeded",
    re.I,
)
_AT_LIMIT = re.compile(rf"MaxSubmitJob|GrpSubmitJob|MaxJobCount|Resource temporarily unavailable|{_CLUSTER_FULL}")
_INHERITED = ("SLURM_", "SLURMD_", "SRUN_", "SQUEUE_", "SACCT_", "SCANCEL_", "SCONTROL_", "LAUNCHER_MARK_")
_OF_A_JOB = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
_TO_REACH_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_SACK_SOCKET")


class SlurmError(Exception):
    """Its text is Slurm's own words, of which `lines` has all."""

    def __init__(self, text: str, lines: Iterable[str] = ()) -> None:
        super().__init__(text)
        self.lines = list(lines) or [text]

    @property
    def no_contact(self) -> bool:
        return bool(_NO_CONTACT.search(str(self)))

    @property
    def at_limit(self) -> bool:
        return bool(_AT_LIMIT.search(str(self)))

    @property
    def perhaps_at_limit(self) -> bool:
        """Slurm says this for a full queue, an oversized job and a missing account alike."""
        return "job submit limit" in str(self) and not re.search(r"\b(QOS|Assoc)(Max|Min|Grp)\w+", str(self))


def environment(without: Iterable[str] = ()) -> dict[str, str]:
    """Ours, less what an enclosing job left in it: a nested job would look like that one's array element."""
    dropped = {*_OF_A_JOB, *without}
    return {
        name: value
        for name, value in os.environ.items()
        if name in _TO_REACH_THE_CLUSTER or not (name.startswith(_INHERITED) or name in dropped)
    }


def run(*words: str, stdin: str = "", env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    try:
        # In a session of its own, so that Ctrl-C cannot cut a submission in half.
        process = subprocess.Popen(
            words,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment() | {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"} if env is None else env,
            start_new_session=True,
        )
    except FileNotFoundError:
        raise SlurmError(f"{words[0]} is not on the PATH") from None
    to_send: bytes | None = stdin.encode(errors="surrogateescape")
    # Each line that is piped into scontrol is a request, and a site may allow only two a second.
    deadline = time.monotonic() + _PATIENCE_S + stdin.count("\n")
    while True:
        try:
            out, err = process.communicate(to_send, timeout=None if to_send and len(to_send) > 4096 else 1)
            break
        except subprocess.TimeoutExpired as waiting:
            to_send, said = None, (waiting.stderr or b"").decode(errors="replace")
            if re.search(_CLUSTER_FULL, said) or time.monotonic() > deadline:
                process.kill()
                process.wait()
                raise SlurmError(said.strip() or f"{words[0]} gave no answer in {_PATIENCE_S} s") from None
    done = subprocess.CompletedProcess(words, process.returncode, *(b.decode(errors="replace") for b in (out, err)))
    if done.returncode:
        said = done.stderr or done.stdout
        raise SlurmError(own_words(said) or f"{words[0]} exited with {done.returncode}", said.splitlines())
    return done


def own_words(text: str) -> str:
    lines = list(dict.fromkeys(line.strip() for line in text.splitlines() if line.strip()))
    return "; ".join(lines[-4:])[:1000]


def submitted_id(output: str) -> str | None:
    """Some sites print a banner with digits in it first, and some add ;CLUSTER."""
    found = re.findall(r"^(?:Submitted batch job )?([0-9]+)(?:;\S*| on cluster \S+)?\s*$", output, re.M)
    return found[-1] if found else None
