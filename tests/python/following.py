"""A run of `kvtrain train --follow`, and generated files for it."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
from jobs import PROGRAM
from safetensors.numpy import load, load_file

HEADER = "city,age,clicked\n"


def records(count, seed=0, labels=("no", "yes")):
    """Cities with an odd number click more."""
    random = np.random.default_rng(seed)
    cities, ages = random.integers(20, size=count), random.uniform(18, 80, count)
    clicks = random.random(count) < 0.15 + 0.7 * (cities % 2)
    rows = zip(cities, ages, clicks.tolist(), strict=True)
    return "".join(f"c{city},{age:.2f},{labels[click]}\n" for city, age, click in rows)


def table(count, seed=0, **options):
    return HEADER + records(count, seed, **options)


def wait_until(condition, explain=str):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.01)


def tensors_of(job):
    return {name: values.tobytes() for name, values in load_file(job / "model.safetensors").items()}


class Follower(contextlib.ExitStack):
    """Runs in `folder`, on its `incoming` and its `run`, and kills what is left at the end."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.incoming, self.job = folder / "incoming", folder / "run"
        self.incoming.mkdir(parents=True)

    def start(self, *flags, train="incoming/", label="clicked", publish_every=0, **options):
        command = [PROGRAM, "train", "--train", train, "--follow", "--job-dir", "run", *flags]
        command += ["--label", label] if label else []
        command += [] if publish_every is None else ["--publish-every", publish_every]
        with (self.folder / "output").open("w") as output:
            self.process = subprocess.Popen(
                list(map(str, command)), cwd=self.folder, stdout=output, stderr=output, **options
            )
        self.enter_context(self.process)
        self.callback(self.process.kill)
        return self

    def deliver(self, name, content):
        temporary = self.folder / "delivery"
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
        return temporary.rename(self.incoming / name)

    def output(self):
        return (self.folder / "output").read_text(errors="replace")

    def checkpoints(self):
        return sorted(self.job.glob("checkpoints/checkpoint-*"))

    def published(self):
        """The examples that the newest checkpoint has learned from."""
        while checkpoints := self.checkpoints():
            # It may be pruned meanwhile.
            with contextlib.suppress(FileNotFoundError):
                names = sorted(name for name in os.listdir(checkpoints[-1]) if "worker" in name)
                saved = load((checkpoints[-1] / names[0]).read_bytes())
                return json.loads(saved["extra"].tobytes())["position"]["examples"]
        return 0

    def await_published(self, examples):
        wait_until(lambda: self.published() >= examples or self.has_ended(), self.output)
        assert self.published() == examples, self.output()

    def await_output(self, text, count=1):
        wait_until(lambda: self.output().count(text) >= count or self.has_ended(), self.output)
        assert self.output().count(text) >= count, self.output()

    def has_ended(self):
        return self.process.poll() is not None

    def stop(self):
        """Returns the summary."""
        self.process.terminate()
        assert self.process.wait(60) == -signal.SIGTERM, self.output()
        return self.summary()

    def kill(self):
        self.process.kill()
        assert self.process.wait() == -signal.SIGKILL, self.output()

    def summary(self):
        return json.loads((self.job / "summary.json").read_text())

    def metrics(self):
        return [json.loads(line) for line in (self.job / "metrics.jsonl").read_text().splitlines()]

    def kill_role(self, command, rank):
        """Kills one of the processes that the launcher has started."""
        for task in Path(f"/proc/{self.process.pid}/task").iterdir():
            for child in (task / "children").read_text().split():
                words = Path(f"/proc/{child}/cmdline").read_bytes().split(b"\0")
                variables = Path(f"/proc/{child}/environ").read_bytes().split(b"\0")
                if words[1:2] == [command.encode()] and b"KVTRAIN_RANK=%d" % rank in variables:
                    return os.kill(int(child), signal.SIGKILL)
        raise AssertionError(f"there is no {command} of rank {rank}")
