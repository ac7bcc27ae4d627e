"""Times training steps of `kvtrain train` and of eager PyTorch, in turns, on generated data.

kvtrain's step includes its round trip to an embedded server, which runs the optimizer. PyTorch gets
its default settings and data that is already on the device, and never waits for a loss.
"""

import argparse
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
import torch_peers
from torch import nn

# kvtrain holds this many records in memory, and so parses none while it is timed.
CLICKS = 30 * 1024


@dataclass
class Task:
    model: str
    file: Path
    # The same for PyTorch: the inputs, and then the labels.
    examples: tuple[torch.Tensor, ...]
    batch_size: int
    network: Callable[[], nn.Module]

    @property
    def batches(self) -> int:
        return math.ceil(len(self.examples[0]) / self.batch_size)


def make_tasks(options: argparse.Namespace, folder: Path) -> list[Task]:
    images, labels = torch_peers.generate_images(options.steps * options.batch_size, seed=0)
    idx = torch_peers.write_idx(folder, "train", images, labels)
    pixels = torch_peers.as_batch(images, labels)
    clicks = torch_peers.write_clicks(folder / "criteo.tsv", CLICKS, seed=0)
    ids, numbers, _ = clicks

    def deepfm() -> nn.Module:
        return torch_peers.DeepFm(int(ids.max()) + 1, ids.shape[1], numbers.shape[1])

    return [
        Task("mlp", idx, pixels, options.batch_size, torch_peers.mlp),
        Task("cnn", idx, pixels, options.batch_size, torch_peers.cnn),
        Task("deepfm", folder / "criteo.tsv", clicks, options.deepfm_batch_size, deepfm),
    ]


def time_kvtrain(options: argparse.Namespace, task: Task, epochs: int) -> float:
    """Seconds for these epochs, after one to warm up."""
    figures = torch_peers.train(
        options.kvtrain,
        task.file.parent,
        *("--model", task.model, "--train", task.file, "--valid-fraction=0"),
        *("--epochs", 1 + epochs, "--device", options.device),
        *("--batch-size", task.batch_size, "--threads", options.threads),
    )
    first, *_, total = (epoch["train_examples"] / epoch["samples_per_second"] for epoch in figures)
    return float(total - first)


def time_pytorch(options: argparse.Namespace, task: Task, epochs: int) -> float:
    """The same for PyTorch."""
    network = task.network().to(options.device)
    if task.model == "deepfm":
        optimizer: torch.optim.Optimizer = torch.optim.Adagrad(network.parameters(), 0.02, eps=1e-4)
        loss_of: nn.Module = nn.BCEWithLogitsLoss()
    else:
        optimizer = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9)
        loss_of = nn.CrossEntropyLoss()
    parts = (each.to(options.device).split(task.batch_size) for each in task.examples)
    batches = list(zip(*parts, strict=True))

    def run(count: int) -> float:
        start = time.perf_counter()
        for *inputs, labels in batches * count:
            optimizer.zero_grad()
            loss = loss_of(network(*inputs), labels)
            loss.backward()
            optimizer.step()
        loss.item()
        return time.perf_counter() - start

    run(1)
    return run(epochs)


def compare(options: argparse.Namespace, task: Task) -> str:
    epochs = math.ceil(options.steps / task.batches)
    steps = epochs * task.batches
    turns = [
        (time_kvtrain(options, task, epochs), time_pytorch(options, task, epochs))
        for _ in range(options.rounds)
    ]
    ours = statistics.median(1000 * own / steps for own, _ in turns)
    theirs = statistics.median(1000 * peer / steps for _, peer in turns)
    ratio = statistics.median(peer / own for own, peer in turns)
    line = (
        f"{task.model}, batches of {task.batch_size}: {ours:.3f} ms a step, "
        f"PyTorch {theirs:.3f} ms: {ratio:.2f}x its speed"
    )
    if options.aim is None:
        return line
    return (
        f"{line}, which {'meets' if ratio >= options.aim else 'MISSES'} the aim of {options.aim}x"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kvtrain", type=Path, default=Path("build/release/bin/kvtrain"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--deepfm-batch-size", type=int, default=1024)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--aim", type=float, help="say whether each ratio reaches this")
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    print(f"device {options.device}, PyTorch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        for task in make_tasks(options, Path(folder)):
            print(compare(options, task))


if __name__ == "__main__":
    main()
