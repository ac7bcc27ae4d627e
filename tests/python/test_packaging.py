import os
import re
import shutil
import sys
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import ROOT, run

import kvtrain

# What the manylinux standard lets a wheel take from its host.
HOST_LIBRARIES = re.compile(
    r"ld-linux|linux-vdso|lib(c|m|dl|rt|pthread|resolv|z|gcc_s|stdc\+\+)\.so"
)


def test_the_wheel_is_typed_and_needs_only_numpy(wheel, environment):
    assert wheel.name.startswith(f"kvtrain-{kvtrain.__version__}-")
    assert {"kvtrain/py.typed", "kvtrain/_core.pyi"} <= set(zipfile.ZipFile(wheel).namelist())
    installed = environment.glob("lib/*/site-packages/*.dist-info")
    assert sorted(path.name.split("-")[0] for path in installed) == ["kvtrain", "numpy"]


@pytest.mark.parametrize("binary", ["bin/kvtrain", "_core*.so", "_predict*.so"])
def test_the_wheel_carries_its_libraries(environment, binary):
    (path,) = environment.glob(f"lib/*/site-packages/kvtrain/{binary}")
    lines = run("ldd", path).stdout.splitlines()
    assert any("libzmq" in line for line in lines)
    assert [
        line for line in lines if str(environment) not in line and not HOST_LIBRARIES.search(line)
    ] == []


def test_the_installed_wheel_trains_and_launches_an_example(environment, tmp_path):
    shutil.copy(ROOT / "examples/least_squares.py", tmp_path)
    (tmp_path / "data.libsvm").write_text("1 1:1\n0 2:1\n" * 100)
    alone = {"cwd": tmp_path, "env": {"PATH": str(environment / "bin")}}
    data = ["--train=data.libsvm", "--valid=data.libsvm"]
    assert "accuracy 1.0000" in run("kvtrain", "train", *data, "-n", 2, "-s", 2, **alone).stdout
    ask = "import glob, kvtrain; print(kvtrain.Predictor(*glob.glob('runs/*')).predict([{1: 1}]))"
    assert run("python", "-c", ask, **alone).stdout == "['1']\n"
    launched = run("kvtrain", "launch", "-n", 2, "--", "python", "least_squares.py", **alone)
    assert "slope 3.00" in launched.stdout
    assert run("kvtrain", "train", check=False, **alone).returncode == 2


def test_the_wheel_leaves_arrow_to_its_extra(wheel, environment, s3):
    names = zipfile.ZipFile(wheel).namelist()
    assert "kvtrain/lib/libkvtrain_s3.so" in names
    assert not [name for name in names if "libarrow" in name or "libparquet" in name]
    result = run(environment / "bin/kvtrain", "train", "--train", s3.url, check=False)
    assert result.returncode == 2
    assert "pip install 'kvtrain[s3]'" in result.stderr


def test_the_wheel_reads_parquet_once_its_extra_is_there(environment, tmp_path):
    pq.write_table(pa.table({"x": [1, 2] * 20, "label": [0, 1] * 20}), tmp_path / "a.parquet")
    train = [environment / "bin/kvtrain", "train", "--train=a.parquet", "--epochs=1"]
    refused = run(*train, cwd=tmp_path, check=False)
    assert refused.returncode == 2
    assert "pip install 'kvtrain[parquet]'" in refused.stderr
    link = next(environment.glob("lib/*/site-packages")) / "pyarrow"
    link.symlink_to(pa.__path__[0])
    try:
        assert "training dcn on 40 examples" in run(*train, cwd=tmp_path).stdout
    finally:
        link.unlink()


def test_the_stubs_describe_the_native_module():
    def public(names):
        return {name for name in names if not name.startswith("_")}

    stubs = (ROOT / "python/kvtrain/_core.pyi").read_text()
    declared = dict(re.findall(r"^(?:class|def) (\w+)(.*(?:\n[ )].*)*)", stubs, re.MULTILINE))
    constants = re.findall(r"^(\w+): ", stubs, re.MULTILINE)
    assert set(declared) | public(constants) == public(vars(kvtrain._core))
    for name, body in declared.items():
        if isinstance(native := getattr(kvtrain._core, name), type):
            members = re.findall(r"^    (?:def )?(\w+)[(: ]", body, re.MULTILINE)
            assert public(members) == public(vars(native)), name


def test_a_source_install_names_the_packages_that_it_lacks(tmp_path):
    options = [f"-Cbuild-dir={tmp_path}", "-Ccmake.define.CMAKE_DISABLE_FIND_PACKAGE_hwy=ON"]
    result = run(
        *[
            sys.executable,
            "-m",
            "pip",
            "wheel",
            "--no-build-isolation",
            "--no-deps",
            *options,
            ROOT,
        ],
        check=False,
        cwd=tmp_path,
        env=os.environ | {"PKG_CONFIG_LIBDIR": str(tmp_path)},
    )
    assert result.returncode != 0
    assert re.search(r"apt-get install libhwy-dev .*libzmq3-dev", result.stderr)
