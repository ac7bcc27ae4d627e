"""`kvtrain train --local-steps`."""

import shutil

import pytest
from jobs import PROGRAM, run
from trainer_runs import Run


def test_the_command_resumes_and_starts_from_runs_of_either_kind(tmp_path):
    training = Run("command", tmp_path / "run")
    flags = ["--model=deepfm", "--epochs=2", "--checkpoint-every=33"]
    summary = training.complete(2, *flags, "--local-steps=8")
    assert (summary["local_steps"], summary["compression"]) == (8, "2bit-auto")
    unbroken = training.results()
    training.cut_back()
    shutil.copytree(training.folder, tmp_path / "first")
    training.complete(2, *flags, "--local-steps=8", "--resume")
    assert training.results() == unbroken

    plain = Run("command", tmp_path / "plain")
    plain.complete(2, *flags, f"--init-from={tmp_path / 'first'}")
    local = Run("command", tmp_path / "local")
    local.complete(2, *flags, "--local-steps=8", f"--init-from={plain.folder}")
    assert local.epochs()[0][2] < plain.epochs()[0][2] < training.epochs()[0][2]


def test_the_command_takes_a_restarted_worker_back(tmp_path):
    training = Run("command", tmp_path / "run")
    flags = ["--model=deepfm", "--local-steps=8"]
    with training.running(2, ["--max-restarts=1"], *flags):
        training.kill(0)
        training.await_log("worker 0 reports from here on.*train loss")
    epochs = len(training.epochs()) + 2
    summary = training.complete(2, *flags, "--resume", f"--epochs={epochs}")
    training.assert_every_example_was_in_every_epoch(summary)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--local-steps=0"], "--local-steps"),
        (["--outer-lr=0.7"], "--outer-lr needs --local-steps"),
        (["--local-steps=8", "--outer-lr=0"], "--outer-lr must be"),
        (["--local-steps=8", "--outer-momentum=1"], "--outer-momentum must be"),
        (["--local-steps=8", "--mode=async"], "needs --mode sync"),
    ],
)
def test_the_command_refuses_bad_settings(tmp_path, flags, message):
    (data := tmp_path / "a.libsvm").write_text("1 1:1\n0 2:1\n")
    result = run(PROGRAM, "train", "--train", data, *flags, check=False, cwd=tmp_path)
    assert result.returncode == 2
    assert message in result.stderr
