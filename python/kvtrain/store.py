"""A worker's handle on the parameter servers."""

import os
import weakref
from types import TracebackType
from typing import Any, NoReturn

import numpy as np

from kvtrain import _core, gathering, optim
from kvtrain import compression as codecs
from kvtrain._core import Action
from kvtrain.arguments import checked_priority, checked_weight, real_number, whole_number
from kvtrain.calls import Call
from kvtrain.checkpoints import CheckpointHooks
from kvtrain.errors import JobError
from kvtrain.future import Future
from kvtrain.keys import Declared, Gradient, Key, Keys, name_of, names_of, one_each, result_for
from kvtrain.rendezvous.begun_runs import BegunRuns
from kvtrain.shutdown import Shutdown, keep_s3_open_at_exit
from kvtrain.stats import Stats
from kvtrain.table import Table, row_type
from kvtrain.values import Form, Value, as_input, as_output, as_outputs, as_row_output, borrow


class KVStore:
    """A worker's connection to the parameter servers. `kvtrain.create` makes one.

    The servers hold arrays under keys. Workers push gradients to a key, the servers combine one
    push from each worker into a round and apply it, and workers pull the new value.

    A key is a string or an integer, and 3 is the same key as "3". Calls that take a key and a value
    also take a list of keys and a list of values. A list of arrays for one key is summed, and every
    array in a list of outputs receives the value. An input may be reused as soon as the call
    returns. A call with a wrong argument sends nothing.

    Any thread may call the store. Ctrl-C during a wait fails the job. So does an exception that
    leaves the store's `with` block, or that ends the program.
    """

    def __init__(self, native: _core.Store, type: str) -> None:
        self._native = native
        self._type = type
        self._rank = native.rank
        self._num_workers = native.num_workers
        self._starting_workers = native.starting_workers
        self._restarted = native.restarted
        # Until its first boundary, a restarted worker must leave out what all workers do together.
        self._awaits_admission = self._restarted
        self._checkpoint_hooks = CheckpointHooks()
        # Whether it has saved, loaded or resumed, so that its values follow from a checkpoint's.
        self._restored = False
        # Whether `resume` has found a checkpoint.
        self._has_resumed = False
        self._keys: dict[str, Declared] = {}
        # As it was set for all keys.
        self._compression: codecs.Compression = None
        # In a job that `create` has started under another launcher, which may restart it.
        self._begun_runs: BegunRuns | None = None
        self._shutdown = Shutdown(native)
        weakref.finalize(self, self._shutdown.end_implicitly)

    @property
    def rank(self) -> int:
        """This worker's number, from 0 to `num_workers - 1`."""
        return self._rank

    @property
    def num_workers(self) -> int:
        """The number of workers that the job was started with, or else its `--max-workers`."""
        return self._num_workers

    @property
    def type(self) -> str:
        """The store's consistency mode: "local", "dist_sync", "dist_async" or "dist_ssp"."""
        return self._type

    @property
    def restarted(self) -> bool:
        """Whether this worker replaces one that died, or came late to a running job.

        Such a worker's `init` only checks shapes. It takes part in rounds from the other workers'
        next `barrier` or `join` on.
        """
        return self._restarted

    def set_optimizer(self, optimizer: optim.Optimizer, keys: Keys | None = None) -> None:
        """Makes the servers apply an optimizer to each round's gradient, from the next push on.

        The setting holds for the whole job, so one worker's call is enough. A key with no optimizer
        is set to the sum of each round, as by an all-reduce.

        Args:
            optimizer: One of `kvtrain.optim`.
            keys: By default all keys, also those declared later, except for reductions and for
                tables that have their own optimizer.
        """
        native = optim.to_native(optimizer)
        if (names := self._chosen(keys)) is not None:
            self._native.set_optimizer(native, names)

    def set_learning_rate(self, lr: float, keys: Keys | None = None) -> None:
        """Changes the learning rate from the next push on, and keeps the optimizer's state.

        Args:
            keys: The default is the same as for `set_optimizer`.
        """
        if (names := self._chosen(keys)) is not None:
            self._native.set_learning_rate(real_number("lr", lr), names)

    def set_gradient_compression(
        self, compression: codecs.Compression, keys: Keys | None = None
    ) -> None:
        """Chooses how gradients are compressed, from the next push on.

        Args:
            compression: "2bit-auto", "topk", "bf16", "fp16", None, or
                `{"type": "2bit", "threshold": 0.5}`. "2bit" also takes `pos_threshold` and
                `neg_threshold`.
            keys: By default all keys, also those declared later, except for reductions and tables.
        """
        native = codecs.to_native(compression)
        if (names := self._chosen(keys)) is not None:
            self._native.set_compression(native, names)
        if keys is None:
            self._compression = compression

    def drop_residuals(self, keys: Keys | None = None) -> None:
        """Clears the error feedback of 2-bit compression, for `keys` or for all keys.

        Call it when a step is skipped after its gradients were pushed, so that no part of them
        reaches a later step.
        """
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
        """Declares a key, and gives it rank 0's `value`. Every worker that uses the key calls it.

        Declaring a key again only checks its shape.

        Args:
            row_sparse: Lets pushes and pulls name single rows, along the first dimension.
            reduction: Makes the key an all-reduce, which suits metrics. Its rounds only sum or
                average, are synchronous in any store, and ignore the settings made for all keys.
            replace: Overwrites an existing key with rank 0's value, and resets its optimizer state.
                Put a `barrier` before and after the call.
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
        """Declares a key as `init` does, and returns rank 0's value on every worker as `pull` does.

        If `value` is a list of arrays for one key, only the first is used.
        """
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
        dtype: str = "fp32",
        reduction: bool = False,
    ) -> Table:
        """Declares an embedding table that is sharded over the servers, and returns its `Table`.

        The table takes any 64-bit ids, and grows as they are pushed to. Declaring it again keeps
        its optimizer and compression, and is an error if the call names different ones.

        Args:
            name: The table's key.
            dim: The number of values in a row.
            optimizer: One of `kvtrain.optim`. The default is the store's.
            init: How rows are initialized: "normal", "uniform" or "zeros". A row's initial value
                depends only on the store's seed, the table's name and the id.
            init_scale: The standard deviation of "normal", or the largest magnitude of "uniform".
            compression: "2bit-auto", "bf16" or "fp16". Tables ignore the compression that is set
                for all keys.
            min_count: A row is stored only once this many steps have pushed to it.
            ttl_steps: A row is evicted after this many steps with no push to it.
            max_rows: Above this many rows, those least recently pushed to are evicted.
            dtype: How the servers store the values: "fp32", or "bf16" in half the memory. Updates
                of a bf16 table are rounded stochastically, so small ones are not lost. Calls take
                and give float32 in either case.
            reduction: Makes the table only sum or average its pushes, as in `init`.
        """
        name = name_of(name)
        if init not in _core.RowInit.__members__:
            raise ValueError(f"unknown init {init!r}; use normal, uniform or zeros")
        options = _core.TableOptions()
        options.dim = whole_number("dim", dim, least=1)
        options.init = _core.RowInit[init]
        options.init_scale = real_number("init_scale", init_scale)
        options.dtype = row_type(dtype)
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
        """Sends this worker's gradient for the key's next round, and does not wait for the round.

        If the servers refuse the push, the next call that waits raises the error.

        Args:
            value: An array, a `RowSparse`, or None to take part in the round with no gradient.
            priority: Among different keys, a higher priority is sent first.
            weight: Makes the round a weighted mean instead of a sum; the batch size is the usual
                weight. Every gradient in the round must then have one.
        """
        priority, weight = checked_priority(priority), checked_weight(weight)
        calls = []
        for declared, gradient in self._gradients(key, value):
            if isinstance(gradient, tuple):
                self._native.push_rows(declared.name, *gradient, priority, weight)
            else:
                calls.append(Call(Action.push, declared.name, gradient, None, priority, weight))
        if calls:
            _core.submit(self._native, calls)

    def pull(
        self, key: Keys, out: Value | None = None, priority: int = 0, *, exact: bool = False
    ) -> Value:
        """Waits for the key's value after this worker's last push, and returns it.

        Args:
            out: The array to write to and return. By default it is a new NumPy array, of float32
                for a bfloat16 key.
            priority: Among different keys, a higher priority is sent first.
            exact: Gives the servers' full-precision values, even if pulls are compressed.
        """
        return self.pull_async(key, out, priority, exact=exact).wait()

    def pull_async(
        self, key: Keys, out: Value | None = None, priority: int = 0, *, exact: bool = False
    ) -> Future[Any]:
        """Starts a `pull`, and returns a `Future` of its result."""
        priority = checked_priority(priority)
        pulls = [
            (declared.name, *as_outputs(target, declared.whole()))
            for declared, target in zip(self._find(key), one_each(key, out, "outputs"), strict=True)
        ]
        action = Action.pull_exact if exact else Action.pull
        calls = [Call(action, name, None, out, priority) for name, outs, _ in pulls for out in outs]
        pending = _core.submit(self._native, calls)
        return Future([pending], result_for(key, [finish for _, _, finish in pulls]))

    def pushpull(
        self,
        key: Keys,
        value: Value | None,
        out: Value | None = None,
        priority: int = 0,
        weight: float | None = None,
    ) -> Value:
        """Does a `push` and a `pull` in one round trip, and returns the key's new value.

        The result is written to `out`, or over `value` if there is no `out`.
        """
        return self.pushpull_async(key, value, out, priority, weight).wait()

    def pushpull_async(
        self,
        key: Keys,
        value: Value | None,
        out: Value | None = None,
        priority: int = 0,
        weight: float | None = None,
    ) -> Future[Any]:
        """Starts a `pushpull`, and returns a `Future` of its result."""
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

        calls = []
        for declared, gradient, arrays, _ in exchanges:
            name = declared.name
            if isinstance(gradient, tuple):
                self._native.push_rows(name, *gradient, priority, weight)
            else:
                calls.append(Call(Action.pushpull, name, gradient, arrays.pop(), priority, weight))
            calls += [Call(Action.pull, name, None, array, priority) for array in arrays]
        pending = _core.submit(self._native, calls)
        return Future([pending], result_for(key, [exchange[-1] for exchange in exchanges]))

    def stage(self, key: Key, value: Value, priority: int = 0) -> None:
        """Sends a dense gradient early, before its weight and the optimizer's settings are known.

        The servers hold it until `pushpull_staged` completes the push. Any other `push` or `stage`
        of the key discards it.
        """
        (declared,) = self._find([key])
        gradient = as_input(value, declared.whole(), "the gradient")
        call = Call(Action.stage, declared.name, gradient, None, checked_priority(priority))
        _core.submit(self._native, [call])

    def pushpull_staged(
        self,
        key: Key,
        out: Value | None = None,
        priority: int = 0,
        weight: float | None = None,
        scale: float = 1.0,
    ) -> Future[Any]:
        """Completes the push that `stage` began, and returns a `Future` of the key's new value.

        The servers multiply the staged gradient by `scale`.
        """
        (declared,) = self._find([key])
        array, finish = as_output(out, declared.whole())
        settings = checked_priority(priority), checked_weight(weight), float(scale)
        call = Call(Action.pushpull_staged, declared.name, None, array, *settings)
        return Future([_core.submit(self._native, [call])], finish)

    def row_sparse_pull(
        self, key: Keys, out: Value | None = None, priority: int = 0, *, row_ids: Value
    ) -> Value:
        """Pulls some rows of a row-sparse key, and returns them as a `RowSparse`.

        The result has each id once, as int64 in ascending order.

        Args:
            out: Receives the rows. It is an array with a row for each unique id, or a `RowSparse`
                whose ids and rows are replaced.
            row_ids: The numbers of the rows, in any order.
        """
        return self.row_sparse_pull_async(key, out, priority, row_ids=row_ids).wait()

    def row_sparse_pull_async(
        self, key: Keys, out: Value | None = None, priority: int = 0, *, row_ids: Value
    ) -> Future[Any]:
        """Starts a `row_sparse_pull`, and returns a `Future` of its result."""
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
        """Waits until every worker has called `barrier` or `join`, and their pushes have arrived.

        Args:
            admits: Whether restarted workers may enter the job here. All workers must agree on it.
                The default is true, unless the store has a `DistributedOptimizer`, whose own `join`
                admits them.
        """
        self._native.barrier(self._checkpoint_hooks.may_admit() if admits is None else bool(admits))
        self._awaits_admission = False

    def join(self, *, admits: bool | None = None) -> None:
        """Tells the job that this worker is out of data, and waits until all workers have joined.

        Meanwhile the other workers' rounds and barriers complete without this one. Pull afterwards
        to get the values that they have trained.

        Args:
            admits: Whether restarted workers may enter the job here, as in `barrier`.
        """
        self._native.join(self._checkpoint_hooks.may_admit() if admits is None else bool(admits))
        self._awaits_admission = False

    def all_gather(self, obj: Any, *, tag: str = "", missing: Any = None) -> list[Any]:
        """Returns a list of every worker's `obj`, by rank. All workers call it, and get one result.

        It is synchronous in any store. It waits for every worker except those that are in `join`,
        have closed their store or are lost.

        Args:
            obj: Bytes of any size, or a JSON-serializable value. A value comes back as `json.loads`
                gives it, so a tuple or an array becomes a list.
            tag: Names the call. Calls that may overlap, as from different threads, need different
                tags. The servers keep each tag's last result, so use few.
            missing: The entry for a worker that took no part.
        """
        return gathering.decode(self._native.all_gather(tag, gathering.encode(obj)), missing)

    def last_gather(self, *, tag: str = "", missing: Any = None) -> list[Any]:
        """Returns the result of the latest `all_gather` under `tag`, and waits for no worker.

        A restarted worker uses it to learn how far the job has come. Every entry is `missing` if
        there has been no such call. It raises if an entry was too large for the servers to keep:
        more than 4 MiB, or more than 128 MiB / `num_workers`.
        """
        return gathering.decode(self._native.last_gather(tag), missing)

    def save(
        self, folder: str | os.PathLike[str], extra: Any = None, keep: int = 3, whole: bool = False
    ) -> None:
        """Writes a new checkpoint into `folder`. Every worker calls it, except those in `join`.

        Args:
            folder: All servers and workers must see it under this path. It may be `s3://...`.
            extra: A JSON-serializable value, such as the step, that `load` returns to this rank.
            keep: How many checkpoints to keep in the folder. Older ones are removed, unless a kept
                one builds on them.
            whole: Writes all rows. By default, large tables write only those that have changed
                since the folder's newest checkpoint, and all of them now and then.
        """
        keep = whole_number("keep", keep, least=1)
        self._native.save(os.fspath(folder), self._checkpoint_hooks.pack(extra), keep, bool(whole))
        self._restored = True

    def save_async(
        self, folder: str | os.PathLike[str], extra: Any = None, keep: int = 3, whole: bool = False
    ) -> Future[None]:
        """Does what `save` does, but lets training go on while the servers write their files.

        The checkpoint has the state as of this call, and is committed with no further call. The
        future's `wait` returns once it is, or raises `CheckpointError`. The next save, load or
        `close` waits too. If the save has failed and nobody has waited for it, the first two log a
        warning, and `close` raises.
        """
        keep = whole_number("keep", keep, least=1)
        text = self._checkpoint_hooks.pack(extra)
        pending = self._native.save_async(os.fspath(folder), text, keep, bool(whole))
        if os.fsdecode(folder).startswith("s3:/"):
            keep_s3_open_at_exit()
        self._restored = True
        return Future([pending], lambda: None)

    def load(
        self, folder: str | os.PathLike[str], optimizer_state: bool = True, strict: bool = True
    ) -> Any:
        """Loads a checkpoint into the declared keys, and returns the `extra` that this rank saved.

        Every worker calls it, after declaring its keys. A model that a `DistributedOptimizer` wraps
        gets the checkpoint's parameters and buffers.

        Args:
            folder: A checkpoint, or a folder of them, of which the newest intact one is taken.
            optimizer_state: If false, the optimizer's state and compression's residuals are reset.
            strict: If true, the checkpoint must have exactly the declared keys. If false, the keys
                that both have are loaded.
        """
        text = self._native.load(os.fspath(folder), bool(optimizer_state), bool(strict))
        self._restored = True
        return self._checkpoint_hooks.unpack(text, True, optimizer_state, strict)

    def resume(self, folder: str | os.PathLike[str]) -> Any:
        """Does what `load` does, but returns None if `folder` has no checkpoint.

        It never rewinds a running job. In a restarted worker, and in a job that has trained and has
        also saved or resumed before, it only returns the `extra`.
        """
        live = self._restored and any(hook.has_stepped for hook in self._checkpoint_hooks)
        text = self._native.resume(os.fspath(folder))
        self._restored = True
        self._has_resumed |= text is not None
        return None if text is None else self._checkpoint_hooks.unpack(text, refresh=not live)

    def report_progress(self) -> None:
        """Tells the job that this worker is busy, so that the others' waits do not time out.

        Call it now and then during long work that does not use the store, such as reading data.
        """
        self._native.report_progress()

    def stats(self) -> Stats:
        """Returns the `Stats` of this worker's traffic so far."""
        return Stats(**self._native.stats())

    def close(self) -> None:
        """Leaves the job, waits until this worker's pushes are applied, and raises if one was not.

        A store also closes when its `with` block ends, when it is garbage-collected, and at exit.
        """
        self._shutdown.end()

    def abort(self, cause: str) -> None:
        """Fails the whole job. Every process reports `cause` as the reason."""
        self._shutdown.end(JobError(cause))

    def __enter__(self) -> "KVStore":
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._shutdown.end(error)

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
