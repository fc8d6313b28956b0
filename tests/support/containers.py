"""An image made of this machine's own files, and a stand-in for the runtimes that records what it is asked."""

import json
import os
import shutil
import sys
from pathlib import Path

from tests.support.project import REPOSITORY

APPTAINER_BIN = REPOSITORY / ".tools/apptainer/bin"  # where .ci/run puts it
# Podman's defaults ask for higher limits than a sandboxed root may have, and crun needs cgroups of one version.
PODMAN_CONF = """\
[containers]
default_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
tmp_dir = "{0}/tmp"
"""
STORAGE_CONF = '[storage]\ndriver = "vfs"\ngraphroot = "{0}/graph"\nrunroot = "{0}/run"\n'


def build_image(path):
    """A root directory that has a file of its own, and gets its programs from `system_mounts`."""
    for name in ("usr", "etc", "tmp", "var/tmp", "proc", "sys", "dev", "root"):
        (path / name).mkdir(parents=True)
    for name in ("bin", "sbin", "lib", "lib64"):
        (path / name).symlink_to(f"usr/{name}")
    for name in ("passwd", "group", "hosts"):
        shutil.copy(f"/etc/{name}", path / "etc")
    (path / "etc/image-name").write_text("test image\n")
    (path / "tmp").chmod(0o1777)
    return path


def system_mounts():
    paths = ["/usr", "/etc/alternatives", "/etc/openmpi", sys.prefix, sys.base_prefix]
    return [f"{path}:ro" for path in dict.fromkeys(paths) if os.path.exists(path)]


def podman_environment(folder):
    """Keeps Podman's state in `folder`."""
    Path(folder, "containers.conf").write_text(PODMAN_CONF.format(folder))
    Path(folder, "storage.conf").write_text(STORAGE_CONF.format(folder))
    return {"CONTAINERS_CONF": f"{folder}/containers.conf", "CONTAINERS_STORAGE_CONF": f"{folder}/storage.conf"}


class StandIn:
    """Puts fake_runtime.py first on the project's PATH, under each runtime's name."""

    def __init__(self, project):
        self.project = project
        source = Path(__file__).with_name("fake_runtime.py").read_text()
        for name in ("docker", "podman", "apptainer"):
            self.program(name, f"#!{sys.executable} -S\n{source}")
        project.env["PATH"] = f"{project.path}/fakes:{project.env['PATH']}"

    def program(self, name, text):
        self.project.write(f"fakes/{name}", text)
        (self.project.path / "fakes" / name).chmod(0o755)

    def calls(self, *verbs):
        calls = map(json.loads, self.project.lines("fakes/calls"))
        return [call for call in calls if call["words"][0] in verbs]

    def started(self):
        """The latest container's command line."""
        return self.calls("run", "exec")[-1]["words"]
