"""A worker's handle on the parameter servers."""

import os
import weakref
from types import TracebackType
from typing import Any, NoReturn

import numpy as np

from kvtrain import _core, gathering, optim
from kvtrain import compression as codecs
from kvtrain.arguments import checked_priority, checked_weight, real_number, whole_number
from kvtrain.checkpoints import Followers
from kvtrain.ending import Ending
from kvtrain.errors import JobError
from kvtrain.future import Future
from kvtrain.keys import Declared, Gradient, Key, Keys, name_of, names_of, one_each, result_for
from kvtrain.stats import Stats
from kvtrain.table import Table
from kvtrain.values import Form, Value, as_input, as_output, as_outputs, as_row_output, borrow


class KVStore:
    """Keys whose values live on the servers. `kvtrain.create` makes one.

    A key is a string or an integer, and 3 is the same key as "3". Wherever a key and a value go,
    lists of them do, and a list of arrays for one key is summed. An input may be reused as soon as
    the call returns. A call with a wrong argument sends nothing.

    Calls may come from any thread. Ctrl-C ends a wait, and with it the job. So does an exception
    that leaves the store's `with` block, or that ends the program.
    """

    def __init__(self, native: _core.Store, type: str) -> None:
        self._native = native
        self._type = type
        self._rank = native.rank
        self._num_workers = native.num_workers
        self._restarted = native.restarted
        # Until its first boundary, a restarted worker must leave out what all workers do together.
        self._outside = self._restarted
        self._followers = Followers()
        # Whether it has saved, loaded or resumed, so that its values follow from a checkpoint's.
        self._restored = False
        self._keys: dict[str, Declared] = {}
        # As it was set for all keys.
        self._compression: codecs.Compression = None
        self._ending = Ending(native)
        weakref.finalize(self, self._ending.end_unasked)

    @property
    def rank(self) -> int:
        return self._rank

    @property
    def num_workers(self) -> int:
        return self._num_workers

    @property
    def type(self) -> str:
        """One of "local", "dist_sync", "dist_async" and "dist_ssp"."""
        return self._type

    @property
    def restarted(self) -> bool:
        """Whether this worker replaces one that died, or came late to a running job.

        Its `init` then only checks shapes, and it enters the job at the others' next `barrier` or
        `join`.
        """
        return self._restarted

    def set_optimizer(self, optimizer: optim.Optimizer, keys: Keys | None = None) -> None:
        """Makes the servers treat each round as a gradient, from the next push on.

        Without `keys` it holds for all keys, also later ones, but for tables that have their own.
        It also holds for the workers that do not call it.
        """
        native = optim.to_native(optimizer)
        if (names := self._chosen(keys)) is not None:
            self._native.set_optimizer(native, names)

    def set_learning_rate(self, lr: float, keys: Keys | None = None) -> None:
        """Changes the rate from the next push on, and keeps the optimizer's state."""
        if (names := self._chosen(keys)) is not None:
            self._native.set_learning_rate(real_number("lr", lr), names)

    def set_gradient_compression(
        self, compression: codecs.Compression, keys: Keys | None = None
    ) -> None:
        """Takes "2bit-auto", "bf16", "fp16", None, or `{"type": "2bit", "threshold": 0.5}`.

        `2bit` also takes `pos_threshold` and `neg_threshold`.
        """
        native = codecs.to_native(compression)
        if (names := self._chosen(keys)) is not None:
            self._native.set_compression(native, names)
        if keys is None:
            self._compression = compression

    def drop_residuals(self, keys: Keys | None = None) -> None:
        """Forgets what compression has yet to send of earlier gradients, as of a skipped step."""
        if (names := self._chosen(keys)) is not None:
            self._native.drop_residuals(names)

    def init(
        self,
        key: Keys,
        value: Value,
        row_sparse: bool = False,
        *,
        reduction: bool = False,
        replace: bool = False,
    ) -> None:
        """Declares a key, with rank 0's value. Declaring it again only checks its shape.

        Args:
            row_sparse: Lets pushes and pulls name rows, along the first dimension.
            reduction: The key only sums or averages, in synchronous rounds whatever the store's
                type. Settings for all keys pass it by, which suits metrics.
            replace: Rank 0's value replaces the key's, and its optimizer state starts anew. Put a
                barrier before and after.
        """
        declarations = []
        for name, given in zip(names_of(key), one_each(key, value, "values"), strict=True):
            label = f"key {name!r}"
            first = given[0] if isinstance(given, list | tuple) and given else given
            sample = borrow(first, f"{label}: the value", dense=not row_sparse)
            form = Form(label, sample.shape, sample.dtype, dense=not row_sparse)
            if name in self._keys:
                form = self._keys[name].whole()
            declarations.append((name, form, as_input(given, form, "the value")))
        for name, form, array in declarations:
            self._native.init(name, array, bool(row_sparse), bool(reduction), bool(replace))
            self._keys[name] = Declared(name, form, "row_sparse" if row_sparse else "dense")

    def broadcast(
        self, key: Keys, value: Value, out: Value | None = None, priority: int = 0
    ) -> Value:
        """`init`, then `pull`. Of a list of values for one key, the first is taken."""
        values = one_each(key, value, "values")
        firsts = [each[0] if isinstance(each, list | tuple) and each else each for each in values]
        self.init(names_of(key), firsts)
        return self.pull(key, out, priority)

    def table(
        self,
        name: Key,
        dim: int,
        optimizer: optim.Optimizer | None = None,
        init: str = "normal",
        init_scale: float = 0.01,
        compression: codecs.Compression = None,
        min_count: int = 1,
        ttl_steps: int | None = None,
        max_rows: int | None = None,
        *,
        reduction: bool = False,
    ) -> Table:
        """Declares a table of rows under any 64-bit ids.

        Declaring it again keeps its optimizer and compression, and is an error if it names others.

        Args:
            optimizer: By default the store's.
            init: "normal", "uniform" or "zeros". A row's first value depends only on the store's
                seed, the table's name and the id.
            init_scale: The standard deviation, or the largest magnitude.
            compression: Of the rows: "2bit-auto", "bf16" or "fp16". The store's passes tables by.
            min_count: A row is stored once this many steps have pushed to it.
            ttl_steps: A row is dropped after this many steps with no push to it.
            max_rows: Beyond it, the rows that were pushed to longest ago are dropped.
            reduction: As for `init`.
        """
        name = name_of(name)
        if init not in _core.RowInit.__members__:
            raise ValueError(f"unknown init {init!r}; use normal, uniform or zeros")
        options = _core.TableOptions()
        options.dim = whole_number("dim", dim, least=1)
        options.init = _core.RowInit[init]
        options.init_scale = real_number("init_scale", init_scale)
        options.reduction = bool(reduction)
        options.compression = codecs.to_native(compression)
        options.min_count = whole_number("min_count", min_count, least=1)
        if ttl_steps is not None:
            options.ttl_steps = whole_number("ttl_steps", ttl_steps, least=1, most=2**63)
        if max_rows is not None:
            options.max_rows = whole_number("max_rows", max_rows, least=1, most=2**63)
        if optimizer is not None:
            options.optimizer = optim.to_native(optimizer)
        native = _core.Table(self._native, name, options)
        form = Form(f"table {name!r}", (0, options.dim), "float32")
        declared = self._keys.setdefault(name, Declared(name, form, "table", optimizer))
        return Table(self.push, declared, native, options, self._native.seed)

    def push(
        self, key: Keys, value: Value | None, priority: int = 0, weight: float | None = None
    ) -> None:
        """Contributes to the key's next round, without waiting for it.

        Args:
            value: An array, a `RowSparse`, or None for "no gradient".
            priority: Higher goes first, among different keys.
            weight: Makes the round a weighted mean, not a sum. All its pushes must then have one.
        """
        priority, weight = checked_priority(priority), checked_weight(weight)
        for declared, gradient in self._gradients(key, value):
            self._push(declared, gradient, priority, weight)

    def pull(
        self, key: Keys, out: Value | None = None, priority: int = 0, *, exact: bool = False
    ) -> Value:
        """Waits for the value after this worker's last push. Returns `out`, or a new NumPy array.

        `exact` gives the servers' own values, not those that compression lets workers see.
        """
        return self.pull_async(key, out, priority, exact=exact).wait()

    def pull_async(
        self, key: Keys, out: Value | None = None, priority: int = 0, *, exact: bool = False
    ) -> Future[Any]:
        """`pull`, without waiting."""
        priority = checked_priority(priority)
        pulls = [
            (declared.name, *as_outputs(target, declared.whole()))
            for declared, target in zip(self._find(key), one_each(key, out, "outputs"), strict=True)
        ]
        parts = [
            self._native.pull(name, array, priority, bool(exact))
            for name, arrays, _ in pulls
            for array in arrays
        ]
        return Future(parts, result_for(key, [finish for _, _, finish in pulls]))

    def pushpull(
        self,
        key: Keys,
        value: Value | None,
        out: Value | None = None,
        priority: int = 0,
        weight: float | None = None,
    ) -> Value:
        """`push` and `pull` in one round trip. Without `out`, it overwrites `value`."""
        return self.pushpull_async(key, value, out, priority, weight).wait()

    def pushpull_async(
        self,
        key: Keys,
        value: Value | None,
        out: Value | None = None,
        priority: int = 0,
        weight: float | None = None,
    ) -> Future[Any]:
        """`pushpull`, without waiting."""
        priority, weight = checked_priority(priority), checked_weight(weight)
        exchanges = []
        for (declared, gradient), given, target in zip(
            self._gradients(key, value),
            one_each(key, value, "values"),
            one_each(key, out, "outputs"),
            strict=True,
        ):
            if target is None and isinstance(gradient, tuple):
                raise ValueError(f"{declared.form.label}: a pushpull of some rows needs an out")
            outputs = as_outputs(given if target is None else target, declared.whole())
            exchanges.append((declared, gradient, *outputs))

        parts = []
        for declared, gradient, arrays, _ in exchanges:
            if isinstance(gradient, tuple):
                self._push(declared, gradient, priority, weight)
            else:
                parts.append(
                    self._native.pushpull(declared.name, gradient, arrays.pop(), priority, weight)
                )
            parts += [self._native.pull(declared.name, array, priority, False) for array in arrays]
        return Future(parts, result_for(key, [exchange[-1] for exchange in exchanges]))

    def stage(self, key: Key, value: Value, priority: int = 0) -> None:
        """Sends a dense gradient ahead, before its weight and the optimizer's settings are known.

        `pushpull_staged` completes it. Any other push or stage of the key discards it.
        """
        (declared,) = self._find([key])
        gradient = as_input(value, declared.whole(), "the gradient")
        self._native.stage(declared.name, gradient, checked_priority(priority))

    def pushpull_staged(
        self,
        key: Key,
        out: Value | None = None,
        priority: int = 0,
        weight: float | None = None,
        scale: float = 1.0,
    ) -> Future[Any]:
        """`pushpull_async` of the staged gradient, which the servers multiply by `scale`."""
        (declared,) = self._find([key])
        array, finish = as_output(out, declared.whole())
        pending = self._native.pushpull_staged(
            declared.name, array, checked_priority(priority), checked_weight(weight), float(scale)
        )
        return Future([pending], finish)

    def row_sparse_pull(
        self, key: Keys, out: Value | None = None, priority: int = 0, *, row_ids: Value
    ) -> Value:
        """Returns a `RowSparse` of the rows in `row_ids`, with sorted, unique int64 ids.

        `out` receives the rows. It is an array with a row for each unique id, or a `RowSparse`,
        whose ids and rows are replaced.
        """
        return self.row_sparse_pull_async(key, out, priority, row_ids=row_ids).wait()

    def row_sparse_pull_async(
        self, key: Keys, out: Value | None = None, priority: int = 0, *, row_ids: Value
    ) -> Future[Any]:
        """`row_sparse_pull`, without waiting."""
        priority = checked_priority(priority)
        pulls = []
        for declared, wanted, target in zip(
            self._find(key),
            one_each(key, row_ids, "row_ids"),
            one_each(key, out, "outputs"),
            strict=True,
        ):
            ids = np.unique(declared.row_ids(wanted))
            pulls.append((declared.name, ids, as_row_output(target, ids, declared.form)))
        parts = [
            self._native.pull_rows(name, ids, rows.array, priority) for name, ids, rows in pulls
        ]
        return Future(parts, result_for(key, [rows.finish for _, _, rows in pulls]))

    def barrier(self, *, admits: bool | None = None) -> None:
        """Waits until every worker is here, or in `join`, and the servers have their pushes.

        `admits` lets restarted workers enter here. It is true by default, unless the store has a
        `DistributedOptimizer`, whose `join` lets them in.
        """
        self._native.barrier(self._followers.may_admit() if admits is None else bool(admits))
        self._outside = False

    def join(self, *, admits: bool | None = None) -> None:
        """For a worker that is out of data: rounds close without it until all have joined."""
        self._native.join(self._followers.may_admit() if admits is None else bool(admits))
        self._outside = False

    def all_gather(self, obj: Any, *, tag: str = "", missing: Any = None) -> list[Any]:
        """Returns every worker's `obj`, by rank. All workers call it, and all get the same list.

        It waits for every worker that has not joined, left or been lost, whatever the store's type.

        Args:
            obj: Bytes of any size, or a value that JSON holds. It comes back as `json.loads` gives
                it, so a tuple becomes a list.
            tag: Calls that may overlap, as from different threads, need different tags. Servers
                keep each tag's last result, so use few.
            missing: Stands in the list for a worker that took no part.
        """
        return gathering.decode(self._native.all_gather(tag, gathering.encode(obj)), missing)

    def last_gather(self, *, tag: str = "", missing: Any = None) -> list[Any]:
        """The result of the latest `all_gather` under `tag`, for a worker that has restarted.

        It waits for nobody. It raises if an entry had more than 4 MiB, or 128 MiB / `num_workers`.
        """
        return gathering.decode(self._native.last_gather(tag), missing)

    def save(self, folder: str | os.PathLike[str], extra: Any = None, keep: int = 3) -> None:
        """Adds a checkpoint to `folder`. Every worker calls it, unless it is in `join`.

        Args:
            folder: The servers and all workers must see it under this path.
            extra: Anything that JSON holds, for this rank to get back.
            keep: Older checkpoints in the folder are removed, so that this many remain.
        """
        keep = whole_number("keep", keep, least=1)
        self._native.save(os.fspath(folder), self._followers.pack(extra), keep)
        self._restored = True

    def load(
        self, folder: str | os.PathLike[str], optimizer_state: bool = True, strict: bool = True
    ) -> Any:
        """Takes a checkpoint, or the newest whole one in a folder, and returns this rank's extra.

        Every worker calls it, after declaring its keys. Wrapped models are refreshed.

        Args:
            optimizer_state: Without it, the optimizer's state and the residuals start anew.
            strict: Demands that the checkpoint have just the declared keys.
        """
        text = self._native.load(os.fspath(folder), bool(optimizer_state), bool(strict))
        self._restored = True
        return self._followers.unpack(text, True, optimizer_state, strict)

    def resume(self, folder: str | os.PathLike[str]) -> Any:
        """`load`, but None where there is no checkpoint.

        It leaves the servers alone in a restarted worker, and in a job that has both trained and
        saved or resumed already.
        """
        live = self._restored and any(follower.has_stepped for follower in self._followers)
        text = self._native.resume(os.fspath(folder))
        self._restored = True
        return None if text is None else self._followers.unpack(text, refresh=not live)

    def report_progress(self) -> None:
        """Tells the job that this worker is getting on with long work that does not use the store.

        The other workers' waits then do not time out.
        """
        self._native.report_progress()

    def stats(self) -> Stats:
        """This worker's traffic so far."""
        return Stats(**self._native.stats())

    def close(self) -> None:
        """Leaves the job, and raises if a push was not applied. It also happens at exit."""
        self._ending.end()

    def abort(self, cause: str) -> None:
        """Fails the job, giving every process `cause`."""
        self._ending.end(JobError(cause))

    def __enter__(self) -> "KVStore":
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._ending.end(error)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a store cannot be copied or pickled; use a model's state_dict instead")

    def __repr__(self) -> str:
        return f"<KVStore {self.type}, rank {self.rank} of {self.num_workers}>"

    def _find(self, keys: Keys) -> list[Declared]:
        try:
            return [self._keys[name] for name in names_of(keys)]
        except KeyError as error:
            raise KeyError(f"unknown key {error}; init it first") from None

    def _chosen(self, keys: Keys | None) -> list[str] | None:
        """The native store takes an empty list for all keys, so no keys at all is None here."""
        return [] if keys is None else names_of(keys) or None

    def _gradients(self, keys: Keys, values: Value | None) -> list[tuple[Declared, Gradient]]:
        pairs = zip(self._find(keys), one_each(keys, values, "values"), strict=True)
        return [(declared, declared.gradient(value)) for declared, value in pairs]

    def _push(self, key: Declared, gradient: Gradient, priority: int, weight: float | None) -> None:
        if isinstance(gradient, tuple):
            self._native.push_rows(key.name, *gradient, priority, weight)
        else:
            self._native.push(key.name, gradient, priority, weight)
