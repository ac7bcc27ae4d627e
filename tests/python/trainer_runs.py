"""Runs of either trainer, on examples that each have an id of their own.

With `--min-count N`, an example's row is exported only once N steps have trained on it, so the
model shows whether any example was skipped.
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

    def kill(self, rank, number=signal.SIGKILL):
        status = json.loads(run(PROGRAM, "status", "--json", "--job-dir", self.folder).stdout)
        [worker] = (n for n in status["nodes"] if (n["role"], n["rank"]) == ("worker", rank))
        os.kill(worker["pid"], number)

    def scale(self, *flags):
        run(PROGRAM, "scale", "--job-dir", self.folder, *flags)

    def output(self):
        return self.folder.with_suffix(".output").read_text()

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
