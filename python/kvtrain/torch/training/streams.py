"""Reads an `IterableDataset`, each example once.

A script may have divided its stream among the workers, and the stream may divide itself among a
`DataLoader`'s processes. Neither is declared anywhere, so the first examples are compared.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset, default_collate, get_worker_info

from kvtrain.store import KVStore
from kvtrain.torch.training import random_state
from kvtrain.torch.training.loader import Batch, ReadOptions, Shard, start_process
from kvtrain.torch.training.samples import SAMPLE_SIZE, Sample, are_copies, sample_of, stable_part
from kvtrain.torch.training.terminal import warn


class StreamReader:
    """Where all workers have the same stream, its batches go to the shards in turn.

    The stream draws from global random generators that depend only on the seed and the epoch, so
    one that shuffles gives the same order on every worker, and again when the run resumes.
    """

    examples = batches = 0

    def __init__(
        self,
        dataset: IterableDataset[Any],
        name: str,
        options: ReadOptions,
        seed: int,
        kv: KVStore,
        resumes: bool,
    ) -> None:
        self._dataset = dataset
        self._name = name
        self._options = options
        self._seed = seed
        self._kv = kv
        self._processes: int = options.loader.get("num_workers", 0)
        self._collate = options.loader.get("collate_fn") or default_collate
        # This makes no process, and raises for any option that a DataLoader does not take.
        DataLoader(dataset, **options.loader)
        # The first epoch's batches, if they were sampled: a live stream gives them only once.
        self._started: Iterator[Batch] | None = None
        # The number of examples, once a reading in this epoch has reached the end.
        self._length: int | None = None
        self._sample: Sample | None = None

        compares_workers = kv.num_workers > 1 and not options.sharded
        if (
            options.check_data
            or self._processes > 1
            or (compares_workers and options.sharded is None)
        ):
            samples = self._take_samples(twice=compares_workers or resumes or self._processes > 1)
            self._sample = samples[0]
            if self._processes > 1 and self._are_process_copies(samples):
                self._processes = 1
            if self._sample is None and resumes:
                warn(f"{name} has another order each time, so the epoch cannot go on exactly")
        self.sharded = options.sharded or (
            compares_workers and options.sharded is None and not self._are_worker_copies()
        )
        if self.sharded and kv._starting_workers < kv.num_workers:
            raise ValueError(
                f"each worker has its own part of {name}, so the parts of workers that have not "
                "joined would be left out; give all workers the whole stream, or drop --max-workers"
            )

    def open(self, epoch: int, shard: Shard, first: int) -> Iterator[Batch]:
        started, self._started = self._started if epoch == 0 else None, None
        offset, stride = (0, 1) if self.sharded else (shard.number, shard.shards)
        wanted, index, length = offset + first * stride, 0, 0
        for size, batch in started or self._read(epoch):
            if index == wanted:
                wanted += stride
                yield size, batch if self._processes else self._collate(batch)
            self._kv.report_progress()
            index, length = index + 1, length + size
        if index <= wanted - stride:
            raise ValueError(f"{self._name} now ends before the batch at which the run stands")
        self._length = length

    def identity(self) -> dict[str, Any]:
        divider = f"the script's, for {self._kv.num_workers}" if self.sharded else "the Trainer's"
        identity: dict[str, Any] = {
            f"the division of {self._name} among workers": divider,
            f"the number of processes that divide {self._name}": max(1, self._processes),
        }
        if self._options.check_data and self._sample:
            # Fields under another worker's name are not compared with this one's.
            owner = f"worker {self._kv.rank}" if self.sharded else ""
            sample = {owner + field: hashes for field, hashes in self._sample.items()}
            identity[f"the content of {self._name}"] = sample
        return identity

    def end_epoch(self) -> None:
        """Streams that only start alike would lose examples if they were divided as copies."""
        own, self._length = self._length, None
        if self.sharded or self._kv.num_workers == 1 or not self._options.check_data:
            return
        lengths = set(self._kv.all_gather(own, tag="kvtrain/stream_length")) - {None}
        if len(lengths) > 1:
            raise ValueError(
                f"{self._name} starts alike on all workers, but has {min(lengths)} examples on one "
                f"and {max(lengths)} on another; if each worker has its own part, pass sharded=True"
            )

    def forget_start(self) -> None:
        """Closes the reading that the sample began."""
        self._started = None

    def _read(self, epoch: int, sampling: bool = False) -> Iterator[Any]:
        """Every batch of the stream. Only a loader's processes collate them."""
        if hasattr(self._dataset, "set_epoch"):
            self._dataset.set_epoch(epoch)
        seed = int(np.random.SeedSequence([self._seed, epoch]).generate_state(1)[0])
        users_start = self._options.loader.get("worker_init_fn")
        own: dict[str, Any] = {
            "batch_size": self._options.batch_size,
            "collate_fn": functools.partial(_counted, self._collate if self._processes else list),
            "num_workers": self._processes,
            "worker_init_fn": functools.partial(_start_seeded, seed, sampling, users_start),
            "generator": torch.Generator().manual_seed(seed),
            "persistent_workers": False,
        }
        if sampling:
            own |= {"batch_size": SAMPLE_SIZE, "collate_fn": _process_sample, "drop_last": False}
        if sampling or not self._processes:
            own["pin_memory"] = False
        generators = random_state.PrivateState(seed)
        with generators.in_use():
            batches = iter(DataLoader(self._dataset, **self._options.loader | own))
        while True:
            with generators.in_use():
                batch = next(batches, None)
            if batch is None:
                return
            yield batch

    def _take_samples(self, twice: bool) -> Sequence[Sample | None]:
        """A sample from each process, or None where two readings show no order in common."""
        first = self._sample_each_process()
        if not twice:
            return first
        samples: list[Sample | None] = []
        for one, other in zip(first, self._sample_each_process(), strict=True):
            stable = stable_part(one, other)
            tells_examples_apart = any(len(set(hashes)) > 1 for hashes in stable.values())
            samples.append(stable if stable == one or tells_examples_apart else None)
        return samples

    def _sample_each_process(self) -> list[Sample]:
        if self._processes == 0:
            self._started, ahead = itertools.tee(self._read(epoch=0))
            examples = itertools.chain.from_iterable(batch for _, batch in ahead)
            return [sample_of(list(itertools.islice(examples, SAMPLE_SIZE)))]
        # Processes take turns, and one that has no examples is passed over.
        firsts = list(itertools.islice(self._read(epoch=0, sampling=True), self._processes))
        by_process = dict(reversed(firsts))
        return [by_process.get(number, sample_of([])) for number in range(self._processes)]

    def _are_process_copies(self, samples: Sequence[Sample | None]) -> bool:
        copies = are_copies(samples)
        if copies is None and self._options.sharded is None:
            raise ValueError(
                f"it is unclear whether {self._name} divides itself among the loader's processes, "
                "since its first examples vary from one reading to the next; if it does, say with "
                "sharded= whether it is also divided among the workers, and if it does not, pass "
                "num_workers=1"
            )
        return bool(copies)

    def _are_worker_copies(self) -> bool:
        kv, tag = self._kv, f"kvtrain/stream/{self._name}"
        own = [self._sample]
        entries = kv.last_gather(tag=tag) if kv._awaits_admission else kv.all_gather(own, tag=tag)
        copies = are_copies([entry[0] for entry in entries if entry])
        if copies is None:
            raise ValueError(
                f"it is unclear whether the workers have the same {self._name}, since its first "
                "examples vary from one reading to the next. If each has its own part, pass "
                "sharded=True; if not, let it shuffle by the global generators or by set_epoch"
            )
        return copies


def _counted(collate: Callable[[list[Any]], Any], examples: list[Any]) -> Batch:
    return len(examples), collate(examples)


def _process_sample(examples: list[Any]) -> tuple[int, Sample]:
    process = get_worker_info()
    return process.id if process else 0, sample_of(examples)


def _start_seeded(
    seed: int, sampling: bool, worker_init_fn: Callable[[int], None] | None, number: int
) -> None:
    # For a sample all processes get one seed, or copies that shuffle would look like parts.
    random_state.seed_all((seed + (0 if sampling else number)) % 2**32)
    start_process(worker_init_fn, number)
