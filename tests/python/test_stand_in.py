"""DistributedOptimizer on two workers' GPUs, which are those of the stand-in in tests/cuda."""

import json
import os
import shutil
import sys

import pytest
from jobs import ROOT, run

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="the stand-in needs nvcc")


@pytest.fixture(scope="module")
def report():
    library = ROOT / "build/release/tests/cuda/libkvtrain_cuda.so"
    assert library.exists(), "run `cmake --build --preset release` first"
    environment = os.environ | {"KVTRAIN_TEST_STAND_IN": str(library)}
    cases = run(sys.executable, ROOT / "tests/python/stand_in_cases.py", env=environment)
    return json.loads(cases.stdout)


def results_of(report, name):
    return [worker[name] for worker in report["workers"]]


@pytest.mark.parametrize("update_on", ["server", "worker"])
@pytest.mark.parametrize("compression", [None, "2bit-auto"])
@pytest.mark.parametrize("overlap", [False, True])
def test_a_step_of_161_tensors_has_the_cpus_bits_and_few_waits_and_launches(
    report, update_on, compression, overlap
):
    for result in results_of(report, f"{update_on} {compression} {overlap}"):
        assert result["equal"]
        assert 1 <= result["waits"] <= 4
        assert 2 <= result["launches"] <= 16


@pytest.mark.parametrize("name", ["server clipped", "worker clipped", "store"])
def test_clipping_and_a_call_on_many_keys_wait_as_seldom(report, name):
    for result in results_of(report, name):
        assert result["equal"]
        assert result["waits"] <= 4
        assert result["launches"] <= 16


def test_a_lookup_in_many_tables_waits_once(report):
    for result in results_of(report, "lookups"):
        assert result["equal"]
        assert result["waits"] == 1


def test_changes_through_data_are_seen_as_on_the_cpu(report):
    assert all(result["equal"] for result in results_of(report, "clamped"))
    for at_the_step, overlapped in results_of(report, "edited"):
        assert "'3' was changed after the backward pass" in at_the_step
        assert "3' was changed after it had left" in overlapped


def test_no_rule_of_cuda_is_broken_unless_kvtrain_is_told_the_wrong_stream(report):
    assert report["faults"] == []
    assert any("races" in fault for fault in report["faults on the wrong stream"])
