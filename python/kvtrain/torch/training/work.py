"""What one call of `Trainer.fit` is to do."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset, Subset

from kvtrain import _core
from kvtrain.torch.training.batches import ShardedLoader, count_examples
from kvtrain.torch.training.loader import Loader
from kvtrain.torch.training.saved_run import SavedRun
from kvtrain.torch.training.schedule import Schedule


@dataclass(frozen=True)
class RunOptions:
    seed: int
    overwrite: bool
    resume: bool
    init_from: Path | None
    checkpoint_every: int
    keep: int
    # The optimizer's, as the script made it.
    settings: dict[str, str]


@dataclass(frozen=True)
class Request:
    """The arguments of `fit`."""

    train_set: Dataset[Any]
    valid_set: Dataset[Any] | None
    epochs: int | None
    batch_size: int
    shuffle: bool
    loader_options: dict[str, Any]


class Work:
    """A request, with what it leaves open decided: as the `resumed` run did, if there is one."""

    def __init__(
        self,
        request: Request,
        seed: int,
        workers: int,
        device: torch.device,
        schedule: Schedule,
        resumed: SavedRun | None,
    ) -> None:
        train_set, valid_set = request.train_set, request.valid_set
        given_size = count_examples(train_set, "train_set")
        self.held_out = resumed.held_out if resumed else 0
        if not resumed and valid_set is None and request.epochs is None:
            self.held_out = _core.held_out_count(given_size)
        self.size = given_size - self.held_out
        self.batch_size = request.batch_size
        # With any other, a position in the run would mean something else.
        self.identity = {
            "the length of train_set": given_size,
            "batch_size": request.batch_size,
            "seed": seed,
            "shuffle": request.shuffle,
        }
        if resumed:
            resumed.check_identity(self.identity)

        if self.held_out:
            # Data that is kept in its order, as in time, is validated on its end.
            order = np.arange(given_size)
            if request.shuffle:
                np.random.default_rng(seed).shuffle(order)
            kept, held = (np.sort(part).tolist() for part in np.split(order, [self.size]))
            valid_set = Subset(train_set, held) if valid_set is None else valid_set
            train_set = Subset(train_set, kept)
        self.valid_size = 0 if valid_set is None else count_examples(valid_set, "valid_set")
        self.valid_loader = (
            None if valid_set is None else Loader(valid_set, device, request.loader_options)
        )
        self.shares = ShardedLoader(
            Loader(train_set, device, request.loader_options),
            self.size,
            request.batch_size,
            seed if request.shuffle else None,
            workers,
        )

        if resumed and request.epochs is None:
            self.length = resumed.length
        else:
            scheduled = schedule.planned_epochs(steps_per_epoch=self.shares.counts[0])
            self.length = _core.RunLength.choose(
                request.epochs,
                valid_set is not None,
                scheduled or 1,
                scheduled is not None,
                _core.NETWORK_PATIENCE + schedule.epochs_to_react,
            )
