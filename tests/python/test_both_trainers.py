"""Resuming and the loss of workers, for both `kvtrain train` and `Trainer`."""

import pytest
from trainer_runs import EXAMPLES, Run, RunError, write_examples


@pytest.fixture(params=["command", "dataset", "stream"])
def training(request, tmp_path):
    return Run(request.param, tmp_path / "run")


def test_a_resumed_run_ends_on_the_bytes_of_an_unbroken_one(training):
    flags = ["--epochs=2", "--checkpoint-every=35", "--compression=2bit-auto"]
    training.complete(2, *flags)
    unbroken = training.results()
    training.cut_back()
    training.complete(2, *flags, "--resume")
    assert "resuming at step" in training.log()
    assert training.results() == unbroken


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 1)])
def test_a_run_resumes_on_another_number_of_workers(training, before, after):
    flags = ["--epochs=2", "--checkpoint-every=29", "--min-count=2"]
    training.complete(before, *flags)
    training.cut_back()
    summary = training.complete(after, *flags, "--resume")
    assert "resuming at step" in training.log()
    assert summary["workers"] == after
    training.assert_every_example_was_in_every_epoch(summary)


def test_another_run_is_refused_and_nothing_is_lost(training):
    training.complete(1, "--epochs=2")
    results = training.results()
    for flags, message in [
        ([], "holds another run.*resume"),
        (["--resume", "--seed=1"], "seed was 0 and is now 1"),
        (["--resume", "--batch-size=4"], "batch.size was 8 and is now 4"),
        (["--resume", "--epochs=1"], "in epoch 2, so it cannot end after 1"),
    ]:
        with pytest.raises(RunError, match=message):
            training.complete(1, "--epochs=2", *flags)
    write_examples(training.data, first_id=1000)
    with pytest.raises(RunError, match=r"the training data was|train_set has changed"):
        training.complete(1, "--epochs=2", "--resume")
    assert training.results() == results


def test_other_validation_data_chooses_the_best_epoch_anew(training, tmp_path):
    same = write_examples(tmp_path / "same.libsvm")
    opposite = write_examples(tmp_path / "opposite.libsvm", first_id=1)
    assert training.complete(2, "--epochs=3", f"--valid={opposite}")["best_epoch"] == 1
    summary = training.complete(3, "--epochs=3", f"--valid={same}", "--resume")
    assert (summary["best_epoch"], summary["valid_examples"]) == (3, EXAMPLES)
    assert summary["train_examples"] == 3 * EXAMPLES


def test_weights_that_are_not_finite_are_not_exported(training):
    with pytest.raises(RunError, match="is not finite after training"):
        training.complete(1, "--epochs=1", f"--batch-size={EXAMPLES}", "--lr=1e300")
    assert not (training.folder / "model.safetensors").exists()


@pytest.mark.parametrize("trainer", ["command", "dataset"])
def test_sigterm_saves_and_the_run_resumes_to_the_same_bytes(tmp_path, trainer):
    stopped, unbroken = Run(trainer, tmp_path / "stopped"), Run(trainer, tmp_path / "unbroken")
    with stopped.running(2, []):
        pass
    epochs = f"--epochs={len(stopped.epochs()) + 1}"
    stopped.complete(2, epochs, "--resume")
    unbroken.complete(2, epochs)
    assert stopped.results() == unbroken.results()


LOSSES = {
    "leader": (2, 0, "--min-workers=1", "sync", "worker 1 reports from here on"),
    "asynchronous": (2, 1, "--min-workers=1", "async", "worker 1 is away"),
    "restarted": (2, 0, "--max-restarts=1", "sync", "worker 0 reports from here on"),
    "only worker": (1, 0, "--max-restarts=1", "sync", "worker 0 reports from here on"),
}


@pytest.mark.parametrize(
    ("trainer", "loss"),
    [("command", loss) for loss in LOSSES]
    + [("stream" if loss == "leader" else "dataset", loss) for loss in LOSSES],
)
def test_with_a_worker_killed_every_example_is_trained_on_in_every_epoch(tmp_path, trainer, loss):
    workers, victim, job_flag, mode, sign = LOSSES[loss]
    training = Run(trainer, tmp_path / "run")
    with training.running(workers, [job_flag], f"--mode={mode}", "--min-count=1000000"):
        training.kill(victim)
        training.await_log(f"{sign}.*train loss")
    epochs = len(training.epochs()) + 2
    summary = training.complete(3, "--resume", f"--epochs={epochs}", f"--min-count={epochs}")
    training.assert_every_example_was_in_every_epoch(summary)
