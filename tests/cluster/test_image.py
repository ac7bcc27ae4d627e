"""The Dockerfile's steps, without a container. `make test-image` builds and runs the image."""

import re

from hosts import ROOT, Process, run

DOCKERFILE = ROOT / "deploy/Dockerfile"
# `make test-cluster` installs the wheel there, as the image's last step does.
INSTALLED = ROOT / "build/image"


def test_the_dockerfile_passes_hadolint():
    run("hadolint", "--failure-threshold=style", DOCKERFILE)


def test_its_steps_are_those_that_the_tests_run():
    text = DOCKERFILE.read_text().replace("\\\n", " ")
    lines = re.findall(r"^RUN (?:--\S+\s+)*(.*)", text, re.MULTILINE)
    steps = [step.strip().removeprefix("/mnt/") for line in lines for step in line.split("&&")]
    assert steps == [
        "scripts/install-packages.sh build",
        "make wheel",
        "scripts/install-packages.sh run",
        'scripts/install-wheel.sh /opt/kvtrain "$EXTRAS" /mnt/wheels',
    ]


def test_the_installed_wheel_reaches_object_storage(s3):
    s3.put("s3://bucket/image/data.libsvm", b"1 1:1\n0 2:1\n" * 100)
    flags = ("--train=s3://bucket/image/data.libsvm", "--job-dir=s3://bucket/image/run")
    run(INSTALLED / "bin/kvtrain", "train", *flags, "--epochs=1", env=s3.env)
    assert "model.safetensors" in s3.keys("s3://bucket/image/run")


def test_the_installed_wheel_runs_every_role_from_one_script_and_ps_lites_variables():
    env = {
        "DMLC_PS_ROOT_URI": "127.0.0.1",
        "DMLC_PS_ROOT_PORT": "9093",
        "DMLC_NUM_WORKER": "2",
        "DMLC_NUM_SERVER": "1",
    }
    script = (INSTALLED / "bin/python", ROOT / "examples/least_squares.py")
    with (
        Process(*script, env=env | {"DMLC_ROLE": "worker"}) as first,
        Process(*script, env=env | {"DMLC_ROLE": "worker"}) as second,
        Process(*script, env=env | {"DMLC_ROLE": "server"}) as server,
        Process(*script, env=env | {"DMLC_ROLE": "scheduler"}) as scheduler,
    ):
        for role in (first, second, server, scheduler):
            role.succeeds()
    assert first.output + second.output == "slope 3.00, intercept -1.00\n"
