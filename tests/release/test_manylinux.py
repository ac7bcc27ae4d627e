"""The wheels of `make manylinux`, on the oldest system that their tag admits."""

import json
import re
import shutil
import zipfile

import pytest
from containers import bind, container, tmpfs
from hosts import FASHION, ROOT, run

FOLDER = ROOT / "build/manylinux"
WHEELS = sorted(ROOT.glob("dist/manylinux/*.whl"))
VERSIONS = sorted(path.name for path in FOLDER.glob("venvs/3.*"))
RUNTIME = ("libstdc++.so.6", "libgcc_s.so.1")

TABLE = """
import pyarrow as pa, pyarrow.parquet as pq
pq.write_table(pa.table({"city": ["Lyon", "Oslo"] * 500, "label": ["a", "b"] * 500}), "a.parquet")
"""


@pytest.fixture(params=WHEELS, ids=lambda wheel: wheel.name.split("-")[2])
def archive(request):
    with zipfile.ZipFile(request.param) as opened:
        yield opened


@pytest.fixture(scope="session")
def old_root(tmp_path_factory):
    """Has glibc 2.28, GCC 7's runtime, zlib and a shell, and nothing else."""
    root = tmp_path_factory.mktemp("root")
    root.chmod(0o755)
    sysroot = FOLDER / "toolchain/x86_64-conda-linux-gnu/sysroot"
    others = shutil.ignore_patterns("*.a", "gconv", "locale", "libstdc++*", "libgcc*", "libgomp*")
    shutil.copytree(sysroot / "lib64", root / "lib64", symlinks=True, ignore=others)
    for library in RUNTIME:
        shutil.copy(FOLDER / "oldest/lib" / library, root / "lib64")
    shutil.copy(FOLDER / "toolchain/lib/libz.so.1", root / "lib64")
    (root / "bin").mkdir()
    shutil.copy("/bin/bash-static", root / "bin/sh")
    return root


@pytest.fixture(params=VERSIONS)
def old(request, old_root, tmp_path):
    """Runs a command of the installed wheel there, in the test's folder."""
    python, venv = FOLDER / f"python{request.param}", FOLDER / "venvs" / request.param
    tmp_path.chmod(0o777)
    mounts = [tmpfs("/tmp"), bind(tmp_path, "/data", writable=True)]
    mounts += [bind(folder, folder) for folder in (python, venv, FASHION)]
    # conda-forge's Python would find the new runtime that it brings first.
    for name in RUNTIME:
        mounts += [
            bind(old_root / "lib64" / name, new.resolve()) for new in python.glob(f"lib/{name}")
        ]

    def run_there(*command, env=None, **options):
        env = {"PATH": venv / "bin"} | (env or {})
        return run(*container(old_root, command, env, (10001, 10001), mounts, "/data"), **options)

    return run_there


def test_auditwheel_finds_it_fit_for_glibc_2_28(archive):
    assert archive.filename.endswith("-manylinux_2_28_x86_64.whl")
    shown = json.loads(
        run(ROOT / "build/venv/bin/auditwheel", "show", "--json", archive.filename).stdout
    )
    assert shown["sym_tag"] == "manylinux_2_28_x86_64"
    # Only the plug-ins need these, which come in wheels of their own.
    outside = {name.split(".")[0] for name in shown["external_libs"]}
    assert outside - {"libcudart"} == {"libarrow", "libarrow_s3", "libparquet"}


def test_it_has_licences_and_no_path_of_the_toolchain(archive):
    files = [name for name in archive.namelist() if not name.endswith("/")]
    (index,) = [name for name in files if name.endswith("/licenses/THIRD-PARTY.txt")]
    listed = set(re.findall(r"^[\w-]+", archive.read(index).decode(), re.MULTILINE))
    with_text = {name.split("/")[2] for name in files if "/licenses/" in name}
    expected = {"gcc", "libcsv", "libopenblas", "onednn", "openssl", "rocksdb", "zeromq"}
    assert expected <= listed & with_text
    assert [name for name in files if bytes(FOLDER / "toolchain") in archive.read(name)] == []


def test_the_module_loads_with_the_old_runtime_alone(old):
    script = """import os, kvtrain, kvtrain._predict
print(os.confstr("CS_GNU_LIBC_VERSION"))
(runtime,) = {line.split()[-1] for line in open("/proc/self/maps") if "libstdc++" in line}
print(*(version in open(runtime, "rb").read() for version in (b"CXX_3.4.24", b"CXX_3.4.25")))
"""
    assert old("python", "-c", script).stdout == "glibc 2.28\nTrue False\n"


def test_a_convolutional_network_learns(old):
    images = FASHION / "t10k-images-idx3-ubyte.gz"
    flags = ("--model=cnn", "--epochs=1", "--compression=2bit-auto", "--workers=2", "--servers=2")
    printed = old("kvtrain", "train", *flags, f"--train={images}", f"--valid={images}").stdout
    assert float(re.findall(r"accuracy ([\d.]+)", printed)[-1]) > 0.7


def test_parquet_trains_a_model_in_object_storage_that_python_reads(old, s3):
    s3.next_url()
    old("python", "-c", TABLE)
    old("kvtrain", "train", "--train=a.parquet", f"--job-dir={s3.url}", env=s3.env)
    ask = f"import kvtrain; print(kvtrain.Predictor('{s3.url}').predict([{{'city': 'Oslo'}}]))"
    assert old("python", "-c", ask, env=s3.env).stdout == "['b']\n"


def test_an_exception_from_arrow_becomes_a_message(old, tmp_path):
    old("python", "-c", TABLE)
    whole = (tmp_path / "a.parquet").read_bytes()
    footer = int.from_bytes(whole[-8:-4], "little")
    (tmp_path / "bad.parquet").write_bytes(whole[: -8 - footer] + b"\xff" * footer + whole[-8:])
    refused = old("kvtrain", "train", "--train=bad.parquet", check=False)
    assert refused.returncode == 2
    assert re.search("bad.parquet.*thrift", refused.stderr)


def test_a_launched_script_reads_back_rows_that_outgrew_memory(old):
    script = """import glob, numpy as np, kvtrain
with kvtrain.create() as kv:
    table = kv.table("rows", 64, kvtrain.optim.SGD(lr=1))
    batches = np.arange(200_000).reshape(100, -1)
    before = [table.pull(ids) for ids in batches]
    for ids in batches:
        table.push(ids, np.ones((len(ids), 64), "float32"))
    right = all(np.allclose(table.pull(ids), rows - 1) for ids, rows in zip(batches, before))
    print(right, bool(glob.glob("/tmp/**/*.sst", recursive=True)))
"""
    disk = ("--server-memory=16MB", "--server-disk=/tmp")
    assert (
        "True True" in old("kvtrain", "launch", "-n", 1, *disk, "--", "python", "-c", script).stdout
    )
