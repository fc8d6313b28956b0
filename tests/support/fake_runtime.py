"""Stands in for docker, podman and apptainer. As under a daemon, the "container" is no child of this client, has none
of its environment or marks, and outlives it."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

here, words = Path(sys.argv[0]).parent, sys.argv[1:]
call = {"program": Path(sys.argv[0]).name, "words": words, "env": dict(os.environ)}
if words[0] == "login":
    call["stdin"] = sys.stdin.read()
with open(here / "calls", "a") as calls:
    calls.write(json.dumps(call) + "\n")


def after(option):
    return words[words.index(option) + 1]


def send(name, number):
    with contextlib.suppress(OSError):
        os.killpg(int((here / name).read_text()), number)


if words[0] == "login":
    stored = after("--authfile") if "--authfile" in words else os.environ["DOCKER_CONFIG"] + "/config.json"
    Path(stored).write_text(call["stdin"])
    sys.exit(call["stdin"] == "wrong")
elif words[0] == "image":
    sys.exit(1)
elif words[0] == "info":
    print(os.environ.get("FAKE_SECURITY_OPTIONS", "[name=seccomp]"))
elif words[0] == "rm":
    send(words[-1], signal.SIGKILL)
elif words[0] in ("run", "exec"):
    name = after("--name") if "--name" in words else "unnamed"
    script = sys.stdin.read().replace("export LAUNCHER_MARK_", "export HIDDEN_MARK_")
    reader, writer = os.pipe()
    if not os.fork():
        os.setsid()
        if not os.fork():
            kept = {key: os.environ[key] for key in ("PATH", "TEST_PROJECT")}
            daemon = (
                "import os, subprocess, sys; p = subprocess.Popen(['bash', '-c', sys.argv[1]], start_new_session=1)"
            )
            daemon += "; open(sys.argv[2], 'w').write(str(p.pid)); os.write(int(sys.argv[3]), b'%d' % p.wait())"
            subprocess.Popen(
                [sys.executable, "-Sc", daemon, script, here / name, str(writer)], env=kept, pass_fds=[writer]
            )
        os._exit(0)
    os.close(writer)
    signal.signal(signal.SIGTERM, lambda *_: send(name, signal.SIGTERM))
    code = int(os.read(reader, 10))
    sys.exit(code if code >= 0 else 128 - code)
