"""The installed wheel beside the wheels that PyTorch brought, on a host with no other CUDA."""

import re
import shutil
from pathlib import Path

import pytest
import torch
from jobs import run

TORCHS_SITE = Path(torch.__file__).parents[1]
NVIDIA = TORCHS_SITE / "nvidia"
LIBRARIES = {"CUDA": "libcudart", "cuBLAS": "libcublas", "cuDNN": "libcudnn", "NCCL": "libnccl"}
NO_DRIVER = "the NVIDIA driver (libcuda.so.1) is not installed"

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="this host has a driver")


@pytest.fixture(scope="module")
def alone(environment):
    """Runs a program of the environment in a mount namespace where the host's CUDA is blanked."""
    (library,) = [*environment.glob("lib/*/site-packages/kvtrain/lib/libkvtrain_cuda.so")] or [None]
    major = str(torch.version.cuda).split(".")[0]
    if library is None or f"libcudart.so.{major}" not in run("ldd", library).stdout:
        pytest.skip("the wheel was not built with PyTorch's version of CUDA")
    if run("unshare", "--map-root-user", "--mount", "true", check=False).returncode != 0:
        pytest.skip("mount namespaces are not allowed here")
    files = [Path(line.split()[-1]) for line in run("/sbin/ldconfig", "-p").stdout.splitlines()]
    if nvcc := shutil.which("nvcc"):
        files += Path(nvcc).resolve().parents[1].glob("lib*/*.so*")
    hidden = {file.resolve() for file in files if file.name.startswith(tuple(LIBRARIES.values()))}
    script = "".join(f"/bin/mount --bind /dev/null '{file}' && " for file in hidden) + 'exec "$@"'
    namespace = [shutil.which("unshare"), "--map-root-user", "--mount", "/bin/sh", "-c", script]

    def run_alone(*command, **variables):
        variables["PATH"] = str(environment / "bin")
        return run(*namespace, "-", *command, check=False, cwd=environment, env=variables)

    return run_alone


@pytest.fixture
def site(environment):
    (folder,) = environment.glob("lib/*/site-packages")
    yield folder
    shutil.rmtree(folder / "nvidia", ignore_errors=True)


def install_nvidia(site, wanted="."):
    """Lays out the libraries whose names match as pip does."""
    for file in NVIDIA.glob("*/lib/*"):
        if re.search(wanted, file.name):
            link = site / "nvidia" / file.relative_to(NVIDIA)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file)


def findings(result):
    lines = re.findall(r"^(ok|note|PROBLEM) +(\S+) +(.*)", result.stdout, re.MULTILINE)
    return {subject: (level, text) for level, subject, text in lines}


def assert_lacks_only_the_driver(result, site):
    found = findings(result)
    for name, stem in LIBRARIES.items():
        level, file = found[name]
        assert level == "ok", file
        assert Path(file).is_relative_to(site / "nvidia")
        assert Path(file).name.startswith(stem)
    assert found["GPU"] == ("note", NO_DRIVER)


def test_the_program_finds_every_library_and_lacks_only_the_driver(alone, site, tmp_path):
    install_nvidia(site)
    assert_lacks_only_the_driver(alone(site / "kvtrain/bin/kvtrain", "diagnose"), site)
    (tmp_path / "data.libsvm").write_text("1 1:1\n0 2:1\n")
    refused = alone("kvtrain", "train", "--device=cuda", "--train", tmp_path / "data.libsvm")
    assert refused.returncode == 2
    assert f"cannot use device cuda: {NO_DRIVER}" in refused.stderr


def test_the_command_finds_them_anywhere_on_pythons_path(alone, site, tmp_path):
    install_nvidia(tmp_path)
    assert_lacks_only_the_driver(alone("kvtrain", "diagnose", PYTHONPATH=str(tmp_path)), tmp_path)


@pytest.mark.parametrize("with_torch", [False, True])
def test_an_array_on_a_gpu_needs_only_the_runtime(alone, site, with_torch):
    if not with_torch:
        install_nvidia(site)
    first = f"import sys; sys.path.append({str(TORCHS_SITE)!r}); import torch" if with_torch else ""
    script = f"""{first}
import numpy, kvtrain

class OnGpu:
    def __dlpack_device__(self): return 2, 0
    def __dlpack__(self, **options): raise AssertionError

with kvtrain.create("local") as kv:
    kv.init("w", numpy.zeros(1, "float32"))
    try:
        kv.push("w", OnGpu())
    except ValueError as error:
        print(error, open("/proc/self/maps").read())
"""
    result = alone("python", "-c", script)
    assert NO_DRIVER in result.stdout, result.stderr
    assert len(set(re.findall(r"/\S*libcudart.*", result.stdout))) == 1
    assert with_torch or not re.search("libcublas|libcudnn|libnccl", result.stdout)


@pytest.mark.parametrize(
    ("installed", "missing"),
    [
        ("cudart", {"cuBLAS": "cublas", "cuDNN": "cudnn-cu", "NCCL": "nccl-cu"}),
        # As beside a PyTorch for another version of CUDA.
        ("cudnn|nccl", {"CUDA": "cuda-runtime", "cuBLAS": "cublas"}),
        ("^(?!libcudnn_cnn)", {"cuDNN": "cudnn-cu"}),
    ],
)
def test_diagnose_names_the_package_of_each_missing_library(alone, site, installed, missing):
    install_nvidia(site, installed)
    found = findings(alone("kvtrain", "diagnose"))
    assert {name for name in LIBRARIES if found[name][0] != "ok"} == missing.keys()
    for name, package in missing.items():
        assert f"pip install 'nvidia-{package}" in found[name][1]
