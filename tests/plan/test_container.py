"""Reading `container`."""

import pytest

from tests.support.planning import one_stage, planned, refusal
from tests.support.project import Project


def job(project, container, *overrides):
    return planned(project, one_stage(f"container: {container}"), *overrides)["job"]


@pytest.mark.parametrize(
    ("written", "runtime", "image"),
    [
        ("images/train.sif", "apptainer", "images/train.sif"),
        ("./root", "apptainer", "root"),
        ("docker://ubuntu:24.04", "apptainer", "docker://ubuntu:24.04"),
        ("ubuntu:24.04", "docker", "ubuntu:24.04"),
        ("host:5000/a@sha256:ab", "docker", "host:5000/a@sha256:ab"),
        ("{runtime: apptainer, image: 'ubuntu:24.04'}", "apptainer", "docker://ubuntu:24.04"),
        ("{runtime: apptainer, image: root}", "apptainer", "root"),
        ("{runtime: podman, image: 'docker://ubuntu'}", "podman", "ubuntu"),
    ],
)
def test_the_image_implies_a_runtime_and_is_spelt_for_it(project, written, runtime, image):
    assert job(project, written).container[:2] == (runtime, image)


def test_an_override_extends_the_short_form_or_drops_the_container(project):
    assert job(project, "a:1", "sweep.stages.job.container.runtime=podman").container[:2] == ("podman", "a:1")
    bare = planned(project, one_stage())["job"]
    dropped = job(project, "{image: a.sif, mounts: [x]}", "sweep.stages.job.container.image=null")
    assert (dropped.container, dropped.digest) == (None, bare.digest)


def test_the_fingerprint_has_all_but_the_login_and_the_place_of_the_root(project, tmp_path):
    forms = ["a:1", "a:2", "{image: 'a:1', runtime: podman}", "{image: 'a:1', mounts: [x]}"]
    forms += ["{image: 'a:1', args: [--init]}", "{image: 'a:1', pass_env: [A]}", "null"]
    digests = [job(project, form).digest for form in forms]
    assert len({*digests}) == len(forms)
    assert job(project, "{image: 'a:1', login: {username: a, password_env: B}}").digest == digests[0]
    rooted = "{image: '${sweep.root}/a.sif', mounts: ['${sweep.root}/x:/x', '${job.dir}:/job']}"
    assert job(project, rooted).digest == job(Project(tmp_path / "other"), rooted).digest


def test_a_new_image_is_shown_as_a_change(project):
    project.sweep(run="true")
    project.succeed()
    outcome = project.launch("sweep.stages.job.container=a.sif")
    assert outcome.exit_code == 2
    assert "new container: apptainer a.sif" in outcome.text


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("{runtime: docker}", "container: this needs an image"),
        ("[a, b]", "container: this takes one image"),
        ("{image: a, runtime: dokcer}", 'container.runtime: "dokcer" is not one of the choices. Did you mean "docker"'),
        ("{image: a.sif, runtime: docker}", "container.image: docker cannot run this image"),
        ("--privileged", "is not an image"),
        ("{image: a, mount: [x]}", 'Did you mean "mounts"'),
        ("{image: a, mounts: ['x:y']}", 'container.mounts: "x:y" is not a mount'),
        ("{image: a, mounts: ['x:/y:z']}", "is not a mount"),
        ("{image: a, mounts: [x: /y]}", "no space after a colon"),
        ("{image: a, mounts: ['x:/y', 'z:/y/']}", "two mounts have the target /y"),
        ("{image: a, mounts: [/]}", "would hide the whole image"),
        ("{image: a, args: --shm-size 8g}", "would be one argument"),
        ("{image: a, args: [--gpus=all]}", "resources.gpus"),
        ("{image: a, args: [-d]}", "-d cannot be used"),
        ("{image: a, args: [python]}", 'The command belongs in "run"'),
        ("{image: a, pass_env: [A=1]}", "names of variables"),
        ("{image: a, login: {username: a}}", 'container.login: this needs "password_env"'),
    ],
)
def test_a_mistake_is_refused_with_its_place(project, written, message):
    found = refusal(project, one_stage(f"container: {written}"))
    assert found.startswith("conf/sweep/s.yaml:3: stages.job.container") and message in found


@pytest.mark.parametrize(
    "lines",
    [
        ["container: {image: a, password: hunter2}"],
        ["container: {image: a, login: {username: a, password: hunter2}}"],
        ["container: {image: a, login: {username: a, password_env: hunter2}}"],
        ["container: {image: a, login: {username: a, password_env: '${oc.env:TOKEN,hunter2}'}}"],
        ["container: docker://ada:hunter2@registry.example/a"],
        ["container: {image: a, args: [--creds=ada:hunter2]}"],
        ["container: {image: a, login: {username: a, password_env: TOKEN}}", "env: {TOKEN: hunter2}"],
        ["container: a.sif", "mode: {kind: mpi, env: {APPTAINER_DOCKER_PASSWORD: hunter2}}"],
        ["container: a.sif", "env: {APPTAINER_DOCKER_PASSWORD: hunter2}"],
    ],
)
def test_a_literal_password_is_refused_and_not_repeated(project, lines):
    found = refusal(project, one_stage(*lines))
    assert "Export the password" in found and "hunter2" not in found
