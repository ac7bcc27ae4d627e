"""A `Trainer` that takes the flags of `kvtrain train`, and trains its linear model on a file.

Each line of the file is `LABEL ID:1`. With `--stream`, the file is an `IterableDataset`.
"""

import argparse
from pathlib import Path

import torch
from torch.utils.data import IterableDataset

import kvtrain
import kvtrain.torch as kvt


class Linear(torch.nn.Module):
    def __init__(self, kv, min_count):
        super().__init__()
        self.weight = kvt.Embedding(kv, "weight", 1, min_count=min_count)
        self.bias = torch.nn.Parameter(torch.zeros(1))

    def forward(self, id):
        return self.weight(id).flatten() + self.bias


class Stream(IterableDataset):
    def __init__(self, examples):
        self.examples = examples

    def __iter__(self):
        return iter(self.examples)


def read(path, stream):
    rows = [line.removesuffix(":1").split() for line in Path(path).read_text().splitlines()]
    examples = [{"id": int(id), "label": torch.tensor(float(label))} for label, id in rows]
    return Stream(examples) if stream else examples


def parse(arguments):
    parser = argparse.ArgumentParser()
    for name in "train", "valid", "job-dir", "compression":
        parser.add_argument(f"--{name}")
    for name in "epochs", "batch-size", "checkpoint-every":
        parser.add_argument(f"--{name}", type=int)
    for name in "resume", "stream":
        parser.add_argument(f"--{name}", action="store_true")
    parser.add_argument("--min-count", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--lr", type=float, default=0.1)
    parser.add_argument("--mode", default="sync")
    return parser.parse_args(arguments)


def train(kv, flags):
    model = Linear(kv, flags.min_count)
    names = ["resume", "seed", "checkpoint_every", "compression"]
    trainer = kvt.Trainer(
        model,
        torch.optim.Adagrad(model.parameters(), flags.lr),
        torch.nn.BCEWithLogitsLoss(),
        kv,
        flags.job_dir,
        **{name: getattr(flags, name) for name in names},
    )
    valid_set = flags.valid and read(flags.valid, flags.stream)
    trainer.fit(read(flags.train, flags.stream), valid_set, flags.epochs, flags.batch_size)


if __name__ == "__main__":
    flags = parse(None)
    with kvtrain.create(f"dist_{flags.mode}") as kv:
        train(kv, flags)
