"""Serves a steady load across updates, a killed trainer and a damaged update, and checks it all.

    steady_load.py FOLDER [--updates 200]

FOLDER must be new. Every request has the same rows. Every answer is compared with what `kvtrain
predict` gives for the checkpoint that the answer names. It exits with 1 unless all are right.
"""

import argparse
import csv
import http.client
import io
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any

import numpy as np
from clicks import Clicks
from pipeline import PROGRAM, Client, Pipeline, as_csv, as_rows, wait_until

CONNECTIONS = 2
PAUSE = 0.004
TOLERANCE = 1e-6


class Load:
    """Sends the same rows again and again, and keeps each connection's answers in order."""

    def __init__(self, address: str, rows: list[dict[str, Any]]) -> None:
        self.answers: list[list[tuple[int, np.ndarray]]] = [[] for _ in range(CONNECTIONS)]
        self.failures: list[Exception] = []
        self.stopping = threading.Event()
        self.threads = [
            threading.Thread(target=self._send, args=(Client(address), rows, own), daemon=True)
            for own in self.answers
        ]
        for thread in self.threads:
            thread.start()

    def _send(self, client: Client, rows: list[dict[str, Any]], answers: list[Any]) -> None:
        while not self.stopping.wait(PAUSE):
            try:
                answers.append(client.predict(rows))
            except (OSError, http.client.HTTPException) as error:
                self.failures.append(error)

    def version(self) -> int:
        return max((own[-1][0] for own in self.answers if own), default=0)

    def stop(self) -> None:
        self.stopping.set()
        for thread in self.threads:
            thread.join()


class Trial:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.clicks = Clicks(drift_examples=50_000)
        self.examples = 0
        self.probes = self.deliver(10_000)
        self.probes = {name: values[:16] for name, values in self.probes.items()}
        self.trainer = self.train()
        self.server, address = pipeline.serve()
        self.client = Client(address)
        wait_until(self.client.is_ready)
        self.load = Load(address, as_rows(self.probes))
        self.archive = pipeline.folder / "archive"
        self.await_served()

    def train(self) -> subprocess.Popen[str]:
        return self.pipeline.train("--publish-every=0")

    def deliver(self, count: int) -> dict[str, np.ndarray]:
        # Visits make the table large enough for incremental checkpoints.
        visits = {"visit_id": self.examples + np.arange(count)}
        columns = visits | self.clicks.draw(count)
        self.pipeline.deliver(columns)
        self.examples += count
        return columns

    def publish(self) -> None:
        before = self.pipeline.version()
        self.deliver(200)
        wait_until(lambda: self.pipeline.version() > before)

    def await_served(self) -> None:
        """Also keeps the checkpoints from being pruned, by linking their files elsewhere."""
        for checkpoint in self.pipeline.checkpoints()[-2:]:
            if not (self.archive / checkpoint.name).exists():
                shutil.copytree(checkpoint, self.archive / checkpoint.name, copy_function=os.link)
        wait_until(lambda: self.load.version() >= self.pipeline.version())

    def kill_trainer(self) -> None:
        """The kill comes in the middle of a save, if it can."""
        before = self.pipeline.version()
        drafts = self.pipeline.job / "checkpoints"
        self.deliver(200)
        wait_until(lambda: any(drafts.glob(".draft-*")) or self.pipeline.version() > before)
        self.trainer.kill()
        assert self.trainer.wait() == -signal.SIGKILL
        self.trainer = self.train()
        wait_until(lambda: self.pipeline.version() > before)

    def damage_update(self) -> int:
        """Returns its version. Each process is paused, so that the server meets the damage."""
        self.server.send_signal(signal.SIGSTOP)
        self.publish()
        self.trainer.send_signal(signal.SIGSTOP)
        version = self.pipeline.version()
        file = max(self.pipeline.checkpoints()[-1].glob("partition-*"), key=os.path.getsize)
        damaged = bytearray(file.read_bytes())
        damaged[-1] ^= 0x40
        file.write_bytes(damaged)
        self.server.send_signal(signal.SIGCONT)
        skipped = r'updates_total\{outcome="skipped"\} [1-9]'
        wait_until(lambda: re.search(skipped, self.client.request("/metrics")[1]))
        self.trainer.send_signal(signal.SIGCONT)
        wait_until(lambda: self.pipeline.version() > version)
        return version

    def expected(self, version: int) -> np.ndarray:
        data = self.pipeline.folder / "probes.csv"
        data.write_text(as_csv(self.probes))
        checkpoint = self.archive / f"checkpoint-{version:06}"
        command = [PROGRAM, "predict", "--job-dir", checkpoint, "--data", data]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        return np.array([float(row["p_1"]) for row in csv.DictReader(io.StringIO(output))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--updates", type=int, default=200)
    options = parser.parse_args()
    with Pipeline(options.folder) as pipeline:
        trial = Trial(pipeline)
        for update in range(options.updates):
            if update == options.updates // 3:
                trial.kill_trainer()
            elif update == 2 * options.updates // 3:
                damaged = trial.damage_update()
            else:
                trial.publish()
            trial.await_served()
        trial.load.stop()
        trial.trainer.terminate()
        trial.trainer.wait()
    learned = json.loads((pipeline.job / "summary.json").read_text())["train_examples"]

    answers = [answer for own in trial.load.answers for answer in own]
    expected = {version: trial.expected(version) for version in sorted(dict(answers))}
    errors = np.array([abs(chances - expected[version]).max() for version, chances in answers])
    changes = [abs(a - b).max() for a, b in itertools.pairwise(expected.values())]
    deltas = sum('"base"' in path.read_text() for path in trial.archive.glob("*/manifest.json"))
    in_order = all(a[0] <= b[0] for own in trial.load.answers for a, b in itertools.pairwise(own))
    print(f"{len(answers)} answers from {len(expected)} versions, of which {deltas} incremental")
    print(f"the largest error is {errors.max():.1e}; versions differ by {min(changes):.1e} or more")
    checks = {
        "no request failed": not trial.load.failures,
        "each answer is that of the version that it names": errors.max() <= TOLERANCE,
        "the versions can be told apart": min(changes) > 100 * TOLERANCE,
        "every update was served, and none went back": len(expected) > options.updates and in_order,
        "the damaged update was never served": damaged not in expected,
        "each example was learned once": learned == trial.examples,
    }
    for check, holds in checks.items():
        print("ok    " if holds else "FAILED", check)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
