"""The training and the validation data of one call of `Trainer.fit`."""

import dataclasses
from typing import Any

from torch.utils.data import Dataset, IterableDataset

from kvtrain import _core
from kvtrain.store import KVStore
from kvtrain.torch.training.datasets import DatasetReader, count_examples, hold_out
from kvtrain.torch.training.loader import Reader, ReadOptions
from kvtrain.torch.training.saved_run import SavedRun
from kvtrain.torch.training.streams import StreamReader


class RunData:
    def __init__(
        self,
        train_set: Dataset[Any],
        valid_set: Dataset[Any] | None,
        options: ReadOptions,
        kv: KVStore,
        *,
        seed: int,
        shuffle: bool,
        holds_out: bool,
        resumed: SavedRun | None,
    ) -> None:
        """If the run is `resumed`, it holds out as many examples as it did."""
        is_stream = isinstance(train_set, IterableDataset)
        if options.loader.get("drop_last") and not is_stream:
            raise ValueError("fit takes drop_last only for a stream: every example is trained on")
        if options.sharded is not None and not (
            is_stream or isinstance(valid_set, IterableDataset)
        ):
            raise ValueError("sharded= is for an IterableDataset; give every worker the whole set")
        self.options = options
        self.seed = seed
        self._shuffle = shuffle
        self._given_examples = 0 if is_stream else count_examples(train_set, "train_set")
        self.held_out = _core.held_out_count(self._given_examples) if holds_out else 0
        if resumed:
            # With so few examples the data is another, which the loop will say.
            self.held_out = resumed.held_out if resumed.held_out < self._given_examples else 0
        order_seed = seed if shuffle else None
        if self.held_out:
            train_set, held = hold_out(train_set, self.held_out, order_seed)
            valid_set = held if valid_set is None else valid_set

        self.valid: Reader | None = None
        whole = dataclasses.replace(options, loader=options.loader | {"drop_last": False})
        if isinstance(valid_set, IterableDataset):
            self.valid = StreamReader(valid_set, "valid_set", whole, seed, kv, bool(resumed))
            self.valid.forget_start()
        elif valid_set is not None:
            self.valid = DatasetReader(valid_set, "valid_set", whole, seed=None)
        self.train: Reader = (
            StreamReader(train_set, "train_set", options, seed, kv, bool(resumed))
            if isinstance(train_set, IterableDataset)
            else DatasetReader(train_set, "train_set", options, order_seed)
        )

    def train_identity(self) -> dict[str, Any]:
        return self.train.identity() | {
            "the length of train_set": self._given_examples or "unknown",
            "seed": self.seed,
            # A stream has its own order.
            "shuffle": self._shuffle and self._given_examples > 0,
        }

    def valid_identity(self) -> dict[str, Any]:
        if self.valid is None:
            return {"the length of valid_set": "0"}
        length = str(self.valid.examples or "unknown")
        return self.valid.identity() | {"the length of valid_set": length}
