"""A Trainer whose workers send themselves a signal, once, on reading their Nth example.

Arguments: the job folder, the Trainer's options as JSON, and `{"RANK": [N, "SIGNAL"]}`.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import TensorDataset

import kvtrain
import kvtrain.torch as kvt

EXAMPLES, EPOCHS = 200, 4


def examples(count, seed=0, margin=0):
    """With a margin of 1 between the classes, a model that has learnt gets them all right."""
    x = torch.randn(count, 8, generator=torch.Generator().manual_seed(seed))
    x[:, :2] += margin * x[:, :2].sum(1, keepdim=True).sign()
    return x, (x[:, 0] + x[:, 1] > 0).long()


def fit(kv, folder, train_set=None, epochs=EPOCHS, margin=0, **options):
    layers = [nn.Linear(8, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Dropout(0.1)]
    model = nn.Sequential(*layers, nn.Linear(128, 2))
    optimizer = torch.optim.Adam(model.parameters())
    steps = EPOCHS * -(-EXAMPLES // (8 * kv.num_workers))
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=steps)
    options |= {"scheduler": scheduler, "scheduler_interval": "step"}
    trainer = kvt.Trainer(model, optimizer, nn.CrossEntropyLoss(), kv, folder, **options)
    train_set = train_set or TensorDataset(*examples(EXAMPLES))
    return trainer.fit(
        train_set, TensorDataset(*examples(400, 1, margin)), epochs, batch_size=8, check_data=False
    ), model


def main(folder, options, signals):
    kv = kvtrain.create()
    torch.manual_seed(kv.rank + 10 * kv.restarted)
    notes = Path(f"{folder}-notes")
    notes.mkdir(exist_ok=True)
    countdown, signal_name = json.loads(signals).get(str(kv.rank), [0, ""])
    mark = notes / f"signalled-{kv.rank}"

    class Watched(TensorDataset):
        def __getitem__(self, index):
            nonlocal countdown
            countdown -= 1
            if countdown == 0 and not mark.exists():
                mark.touch()
                os.kill(os.getpid(), signal.Signals[signal_name])
            # The others wait until a replacement is ready, or the run would end without it.
            if any(notes.glob("signalled-*")):
                deadline = time.monotonic() + 60
                while not (notes / "back").exists() and time.monotonic() < deadline:
                    time.sleep(0.01)
                time.sleep(0.002)
            with open(notes / f"read-{kv.rank}-{int(kv.restarted)}", "a") as log:
                print(index, file=log)
            return super().__getitem__(index)

    if kv.restarted:
        torch.optim.Adam([torch.zeros(1)])  # The first one takes seconds.
        (notes / "back").touch()
    _, model = fit(kv, folder, Watched(*examples(EXAMPLES)), **json.loads(options))
    torch.save(model.state_dict(), notes / f"model-{kv.rank}")


if __name__ == "__main__":
    main(*sys.argv[1:])
