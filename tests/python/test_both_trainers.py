"""Resuming and the loss of workers, for both `kvtrain train` and `Trainer`.

Each example has an id of its own. With `--min-count N`, its row is exported only once N steps have
trained on it, so the model shows whether any example was skipped.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
import unique_ids_trainer
from jobs import PROGRAM, run, run_job
from safetensors.numpy import load_file

import kvtrain

EXAMPLES = 400


class RunError(Exception):
    pass


def write_examples(path, first_id=0, count=EXAMPLES):
    path.write_text("".join(f"{i % 2} {first_id + i}:1\n" for i in range(count)))
    return path


class Run:
    """A run of one of the trainers in one job folder."""

    def __init__(self, trainer, folder):
        self.trainer, self.folder = trainer, folder
        self.data = write_examples(folder.with_suffix(".libsvm"))
        self._flags = [f"--train={self.data}", f"--job-dir={folder}", "--batch-size=8"]
        self._flags += ["--stream"] * (trainer == "stream")

    def complete(self, workers, *flags):
        """Returns the summary. A Trainer's workers are threads, which start sooner."""
        if self.trainer == "command":
            result = run(PROGRAM, "train", "-n", workers, *self._flags, *flags, check=False)
            if result.returncode:
                raise RunError(result.stderr)
        else:
            parsed = unique_ids_trainer.parse([*self._flags, *flags])
            try:
                run_job(lambda kv: unique_ids_trainer.train(kv, parsed), workers, servers=1)
            except (ValueError, kvtrain.JobError) as error:
                raise RunError(error) from error
        return json.loads((self.folder / "summary.json").read_text())

    @contextlib.contextmanager
    def running(self, workers, job_flags, *flags):
        """Trains without an end while the block lasts, and is then stopped by SIGTERM."""
        script = [sys.executable, unique_ids_trainer.__file__]
        program = [PROGRAM, "train"] if self.trainer == "command" else script
        job = [f"--workers={workers}", f"--job-dir={self.folder}", "--timeout=100", *job_flags]
        command = [PROGRAM, "launch", *job, "--", *program, *self._flags, "--epochs=100000", *flags]
        output = self.folder.with_suffix(".output")
        with output.open("w") as file:
            self._launcher = subprocess.Popen(command, stdout=file, stderr=file)
        try:
            self.await_log("train loss")
            yield
            self._launcher.terminate()
            assert self._launcher.wait(100) in (-signal.SIGTERM, 128 + signal.SIGTERM)
        finally:
            self._launcher.kill()
            self._launcher.wait()
            print(output.read_text()[-3000:])
        assert "stopped at step" in self.log()
        assert not (self.folder / "summary.json").exists()

    def await_log(self, pattern):
        deadline = time.monotonic() + 150
        while not re.search(pattern, self.log(), re.DOTALL):
            assert self._launcher.poll() is None, f"the job ended without {pattern!r}"
            assert time.monotonic() < deadline, pattern
            time.sleep(0.02)

    def kill(self, rank):
        status = json.loads(run(PROGRAM, "status", "--json", "--job-dir", self.folder).stdout)
        [worker] = (n for n in status["nodes"] if (n["role"], n["rank"]) == ("worker", rank))
        os.kill(worker["pid"], signal.SIGKILL)

    def cut_back(self):
        """Leaves only the oldest checkpoint, as if the run had died after saving it."""
        for path in sorted(self.folder.glob("checkpoints/checkpoint-*"))[1:]:
            shutil.rmtree(path)
        for name in "summary.json", "model.safetensors":
            (self.folder / name).unlink()

    def log(self):
        path = self.folder / "logs/train.log"
        return path.read_text() if path.exists() else ""

    def epochs(self):
        lines = map(json.loads, (self.folder / "metrics.jsonl").read_text().splitlines())
        return [(line["epoch"], line["step"], line["train_loss"]) for line in lines]

    def results(self):
        return (self.folder / "model.safetensors").read_bytes(), self.epochs()

    def assert_every_example_was_in_every_epoch(self, summary):
        epochs = summary["epochs"]
        assert [epoch for epoch, *_ in self.epochs()] == list(range(1, epochs + 1))
        assert summary["train_examples"] == epochs * EXAMPLES
        assert len(load_file(self.folder / "model.safetensors")["weight.ids"]) == EXAMPLES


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
