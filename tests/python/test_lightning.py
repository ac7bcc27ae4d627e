"""Lightning on two workers, against itself under DDP. See lightning_cases.py."""

import re
import sys

import jobs
import pytest
from framework_runs import ENVIRONMENT, results_of


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return results_of("lightning_cases.py", tmp_path_factory.mktemp("lightning"))


def assert_close(run, reference, figures=("loss", "eval_loss", "grad_norm")):
    """A resumed run has only the last of the reference's figures."""
    assert run["loss"]
    for name in figures:
        own = run[name]
        assert own == pytest.approx(reference[name][len(reference[name]) - len(own) :], abs=1e-5)


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        *[("kvtrain", 50), ("resumed", 30), ("server", 50)],
        *[("server from ddp", 10), ("ddp from server", 10)],
    ],
)
def test_losses_match_ddps_over_50_clipped_steps(results, name, steps):
    workers = results("parity")
    for worker in workers:
        ddp = worker["ddp"]
        assert ddp["loss"][-1] < 0.8 * ddp["loss"][0]
        assert min(ddp["grad_norm"]) > 0.1
        assert len(worker[name]["grad_norm"]) == steps
        # Where the servers keep the mean, a hook sees the worker's own gradient.
        seen = [] if name.startswith("server") else ["grad_norm"]
        assert_close(worker[name], ddp, ["loss", "eval_loss", *seen])
    assert workers[0][name]["sum"] == workers[1][name]["sum"]


@pytest.mark.parametrize("name", ["bf16", "by value", "manual"])
def test_other_ways_to_step_match_ddps(results, name):
    for worker in results("variants"):
        ddp, run = worker[name]
        assert_close(run, ddp)
        assert run["sum"] == pytest.approx(ddp["sum"], abs=1e-4)


def test_one_workers_overflow_makes_all_skip_the_step_as_under_ddp(results):
    for ddp, *runs in results("loss_scaling"):
        for run in runs:
            assert run["scale"] == ddp["scale"] == 2**9
            # The servers' last bits may round another way in fp16, which has 11 of them.
            assert run["loss"] == pytest.approx(ddp["loss"], abs=1e-3)


@pytest.mark.parametrize("case", ["compressed", "local_steps"])
def test_a_run_with_state_of_kvtrains_resumes_with_the_same_bits(results, case):
    first, second = results(case)
    unbroken, resumed = first["unbroken"], first["resumed"]
    assert unbroken["saved"] > 0
    assert (resumed["loss"], resumed["sum"]) == (unbroken["loss"][18:], unbroken["sum"])
    assert second["unbroken"]["sum"] == unbroken["sum"]
    kept = ["last.ckpt", "step=10.ckpt", "step=15.ckpt"]
    assert first["files"] == dict.fromkeys(kept, 0) | {f"{each}.kvtrain": 1 for each in kept}
    assert [first["loads"], second["loads"]] == [True, True]


@pytest.mark.parametrize("name", ["small", "large", "small resumed", "large resumed"])
def test_a_table_trains_resumes_and_is_restored_as_a_dense_embedding(results, name):
    runs = results("tables")[0]
    ddp, run = runs["ddp"], runs[name]
    assert ddp["best"] == pytest.approx(ddp["eval_loss"][0])
    assert ddp["best"] > ddp["eval_loss"][-1]
    assert_close(run, ddp, ["loss", "eval_loss"])
    assert run["best"] == pytest.approx(ddp["best"], abs=1e-5)


def test_slurms_requeueing_saves_on_all_workers_between_batches(results):
    first, second = results("requeued")
    assert (first["calls"], second["calls"]) == (1, 0)
    assert first["files"] == ["hpc_ckpt_1.ckpt", "hpc_ckpt_1.ckpt.kvtrain"]


def test_a_checkpoint_after_an_exception_needs_no_store(results):
    assert results("saved_after_an_exception")[0] == [["step=2.ckpt"], 2]


def test_wrong_uses_are_errors_that_name_the_remedy(results):
    assert results("refusals") == [True, True]


def test_lightnings_own_launcher_and_kvtrain_launch_give_the_same_bits(tmp_path):
    (tmp_path / "fit.py").write_text(
        "import os\n"
        "from lightning_cases import *\n"
        "trainer = trainer_of(KVTrainStrategy(compression='2bit-auto'), max_steps=5)\n"
        "os.write(1, f\"sum {history(trainer, Model(2**30))['sum']}\\n\".encode())\n"
    )
    options = {"cwd": tmp_path, "env": ENVIRONMENT}
    output = (
        jobs.run(sys.executable, "fit.py", **options).stdout
        + jobs.launch("fit.py", **options).stdout
    )
    sums = re.findall(r"sum (\S+)", output)
    assert sums == sums[:1] * 4 != []
