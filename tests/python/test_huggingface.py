"""Hugging Face's Trainer on two workers, against itself under DDP. See huggingface_cases.py."""

import re
import sys

import jobs
import pytest
from framework_runs import ENVIRONMENT, results_of


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return results_of("huggingface_cases.py", tmp_path_factory.mktemp("huggingface"))


def assert_close(run, reference, tolerance=1e-5):
    for figure in ("loss", "eval_loss"):
        assert run[figure] == pytest.approx(reference[figure], abs=tolerance, rel=0)
    assert run["grad_norm"] == pytest.approx(reference["grad_norm"], rel=10 * tolerance)


@pytest.mark.parametrize(
    "name", ["kvtrain", "resumed", "server", "server from ddp", "ddp from server"]
)
def test_losses_match_ddps_over_50_clipped_steps(results, name):
    first, second = results("parity")
    ddp, run = first["ddp"], first[name]
    assert len(ddp["loss"]) == 50
    assert ddp["loss"][-1] < 0.8 * ddp["loss"][0]
    assert min(ddp["grad_norm"]) > 0.5
    assert_close(run, ddp)
    assert run["sum"] == second[name]["sum"]
    assert (ddp["has_ddp"], run["has_ddp"]) == (True, name == "ddp from server")


def test_bf16_matches_ddps(results):
    ddp, run = results("mixed_precision")[0]["bf16"]
    assert_close(run, ddp)


def test_one_workers_overflow_makes_all_skip_the_step_as_under_ddp(results):
    for worker in results("mixed_precision"):
        ddp, *runs = worker["fp16"]
        assert ddp["end"] == [2**9, 5]
        for run in runs:
            assert run["end"] == ddp["end"]
            # The servers' last bits may round another way in fp16, which has 11 of them.
            assert run["loss"] == pytest.approx(ddp["loss"], abs=1e-3)


@pytest.mark.parametrize("case", ["compressed", "compressed_on_workers", "local_steps"])
def test_a_run_with_state_of_kvtrains_resumes_with_the_same_bits(results, case):
    first, second = results(case)
    unbroken, resumed = first["unbroken"], first["resumed"]
    assert unbroken["saved"] > 0
    assert unbroken["update_on"] == ("server" if case == "compressed" else "worker")
    assert unbroken["loss"][-1] < unbroken["loss"][0]
    assert (resumed["loss"], resumed["sum"]) == (unbroken["loss"], unbroken["sum"])
    assert second["unbroken"]["sum"] == unbroken["sum"]
    assert first["folders"] == ["checkpoint-10", "checkpoint-14"]


def test_an_earlier_runs_folder_is_removed_and_a_missing_one_is_named(results):
    first, _ = results("stale_and_missing_folders")
    assert first["folders"] == [True, False]
    assert any("kvtrain_state is missing" in each for each in first["warnings"])


@pytest.mark.parametrize("name", ["small", "large", "small resumed", "large resumed"])
def test_a_table_trains_resumes_and_is_restored_as_a_dense_embedding(results, name):
    runs = results("tables")[0]
    ddp, run = runs["ddp"], runs[name]
    assert ddp["best"] == ddp["eval_loss"][0] > ddp["eval_loss"][-1]
    assert_close(run, ddp)
    assert run["best"] == pytest.approx(ddp["best"], abs=1e-5)
    assert ("words.rows" in run["tensors"]) == name.startswith("small")


def test_a_saved_model_loads_with_from_pretrained(results):
    assert results("saved_model") == [True, True]


def test_wrong_uses_are_errors_that_name_the_remedy(results):
    assert results("refusals") == [True, True]


def test_the_example_fine_tunes_under_kvtrain_launch_and_resumes_alone(results, tmp_path):
    example = jobs.ROOT / "examples/finetune_gpt2.py"
    flags = [example, "--model", results("tiny_model")[0], "--length=16", "--valid-examples=8"]
    options = {"cwd": tmp_path, "env": ENVIRONMENT}
    outputs = [
        jobs.launch(*flags, "--steps=10", **options).stdout,
        jobs.run(sys.executable, *flags, "--steps=20", **options).stdout,
    ]
    (first, launched), (same, resumed) = (
        map(float, re.search(r"validation loss (\S+) -> (\S+),", each).groups()) for each in outputs
    )
    assert first == same > launched > resumed
    assert {each.name for each in tmp_path.glob("finetuned/checkpoint-*")} == {
        "checkpoint-10",
        "checkpoint-20",
    }
