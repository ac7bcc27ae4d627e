"""The optimizer that makes a PyTorch script a worker."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any, Literal, NoReturn

import torch

from kvtrain import compression as codecs
from kvtrain.arguments import real_number
from kvtrain.errors import JobError
from kvtrain.store import KVStore
from kvtrain.torch import gradient_edits, misuse
from kvtrain.torch.checksums import checksums
from kvtrain.torch.clipping import Clipper
from kvtrain.torch.collectives import Collectives
from kvtrain.torch.contribution import Contribution, stage_all
from kvtrain.torch.local_updates import LocalSteps, LocalUpdates
from kvtrain.torch.mean_keys import is_synchronous
from kvtrain.torch.norms import all_finite
from kvtrain.torch.placeholder import Placeholder
from kvtrain.torch.sender import GradientWeight, Sender
from kvtrain.torch.server_state import ServerState, state_so_far
from kvtrain.torch.server_updates import ServerUpdates
from kvtrain.torch.slots import Slot, Slots, buffers_of, cache_names, local_tensors
from kvtrain.torch.state_layout import has_steps
from kvtrain.torch.table_steps import TableStep, table_steps
from kvtrain.torch.worker_state import WorkerState
from kvtrain.torch.worker_updates import Averaged, WorkerUpdates


class DistributedOptimizer(torch.optim.Optimizer):
    """Wraps a torch optimizer, so that all workers train one model through the parameter servers.

    Every worker creates it, waits there for the others, and starts from rank 0's parameters,
    buffers and optimizer state. A restarted worker does not wait: it enters the job at the others'
    next `join`, and its first `step` waits for that.

    It shares its parameter groups with `optimizer`, so a learning-rate scheduler may be given
    either of the two.

    Args:
        optimizer: A torch optimizer of the model's parameters. Any state that it has is kept.
        model: Its `state_dict` names become the store's keys. Its `Embedding` and `EmbeddingBag`
            tables are trained too.
        kv: The store, from `kvtrain.create`.
        compression: The gradient compression, as in `KVStore.set_gradient_compression`. The default
            is the store's or, if that has none and there are `local_steps`, "2bit-auto".
        update_on: With "server", the servers run the optimizer and hold its state. With "worker",
            they only average the gradients, and every worker runs the optimizer, of any kind.
        overlap: Sends dense gradients during the backward pass. They must not be changed after it.
        prefix: Is put before every key, to keep several models on one store apart.
        max_grad_norm: Clips the workers' mean gradient, tables included, as `clip_grad_norm_` does.
        clip_per_worker: Lets the script clip, or otherwise change, each worker's own gradients
            before they are averaged. Without it, `step` refuses such gradients.
        local_steps: Each worker runs the optimizer on its own gradients, and sends only how its
            model has changed, once in so many steps. Workers then clip their own gradients, have
            the same model only after `join`, and pass over `update_on` and `overlap`.
        outer_lr: With `local_steps`, the rate at which the servers apply the workers' mean change.
            The default is 1.
        outer_momentum: The Nesterov momentum of that outer step, which it reaches over the first
            10 periods. The default is 0.6, or 0 with "topk".
    """

    # Makes GradScaler call step() even after an overflow, as the other workers wait for this one.
    # It sets `grad_scale` and `found_inf` for that call.
    _step_supports_amp_scaling = True

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        model: torch.nn.Module,
        kv: KVStore,
        compression: codecs.Compression = None,
        update_on: Literal["server", "worker"] = "server",
        overlap: bool = False,
        prefix: str = "",
        *,
        max_grad_norm: float | None = None,
        clip_per_worker: bool = False,
        local_steps: int | None = None,
        outer_lr: float | None = None,
        outer_momentum: float | None = None,
    ) -> None:
        if isinstance(optimizer, DistributedOptimizer):
            raise TypeError("optimizer must be one of torch's, not DistributedOptimizer")
        misuse.check_arguments(optimizer, model, kv, update_on)
        codec = codecs.name_of(compression or kv._compression)
        if local := LocalSteps.of(local_steps, outer_lr, outer_momentum, codec):
            compression = compression or kv._compression or "2bit-auto"
            update_on, overlap = "worker", False
        self.local_steps = local.period if local else None
        self.compression = codecs.name_of(compression or kv._compression)
        self._clipper = None if max_grad_norm is None else Clipper(max_grad_norm)
        earlier_state = state_so_far(optimizer)
        super().__init__([torch.empty(0)], optimizer.defaults)
        self.optimizer = optimizer
        self.model = model
        self.kv = kv
        self.update_on = update_on
        self._overlap = overlap
        # Alone, asynchronously or in local steps, a worker's gradient makes up a whole step.
        self._averages = kv.num_workers > 1 and is_synchronous(kv) and not local
        self._collectives = Collectives(kv)
        self._sender = Sender(kv, overlap, refuses_edits=self._averages and not clip_per_worker)
        self._tables = table_steps(model, optimizer, self._collectives, self._sender)
        self._updates: ServerUpdates | WorkerUpdates | LocalUpdates
        if local:
            self._updates = LocalUpdates(self._collectives, optimizer, model, local, compression)
        elif update_on == "server":
            self._updates = ServerUpdates(self._collectives, optimizer, self._sender, compression)
        else:
            compression = compression or kv._compression
            self._updates = WorkerUpdates(self._collectives, optimizer, self._sender, compression)
        self._slots = Slots(model, optimizer, kv, prefix)
        self._strays = misuse.StrayParameters(model, self._slots)
        self._synchronized: tuple[GradientWeight, Averaged] | None = None
        self._share_groups()
        optimizer.register_load_state_dict_post_hook(lambda _: self._share_groups())

        slots = self._declared_slots()
        self._state = WorkerState(
            model, prefix, self._slots, self._updates, self._tables, self._collectives
        )
        remote = self._updates if isinstance(self._updates, ServerUpdates) else None
        ServerState(self._collectives, optimizer, self._slots, remote, self._tables).adopt(
            earlier_state
        )
        misuse.refuse_direct_steps(optimizer)
        if kv.num_workers > 1 and not self._state.is_new:
            self._copy_from_rank_zero({slot.parameter for slot in slots if remote or local})

    @property
    def grad_norm(self) -> float | None:
        """With `max_grad_norm`, the norm of the last step's gradient before it was clipped."""
        return self._clipper.norm if self._clipper else None

    def step(self, closure: Callable[[], Any] | None = None, *, weight: float | None = None) -> Any:
        """Averages the workers' gradients, and updates the model on every worker.

        Args:
            closure: Computes the loss and its gradients, as for a torch optimizer.
            weight: This worker's weight in the mean, by default 1. With the batch size, the step
                equals one step on all workers' batches together.
        """
        if weight is not None:
            weight = real_number("weight", weight)
        if self._enter():
            weight = 0.0
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        if self.kv.num_workers > 1:
            self._strays.check()
        with misuse.stepping(self.optimizer):
            if isinstance(self._updates, ServerUpdates):
                self._step_on_servers(self._updates, weight)
            elif isinstance(self._updates, LocalUpdates):
                self._step_locally(self._updates, weight, closure, loss)
            else:
                self._step_on_workers(self._updates, weight, closure, loss)
        self._state.steps_since_join += 1
        self._state.has_stepped = True
        # Without this mark, the inner optimizer's scheduler would warn that it was stepped first.
        self.optimizer._opt_called = True  # type: ignore[attr-defined]
        return loss

    def synchronize(self, *, weight: float = 1.0) -> None:
        """Replaces each gradient by the workers' mean, so that the script can change the mean.

        Call it between `backward` and `step`, with the `weight` that `step` would have had. It
        needs `update_on="worker"`.
        """
        if isinstance(self._updates, LocalUpdates):
            raise ValueError(
                "with local_steps there is no mean gradient to synchronize(); "
                "clip or change each worker's own"
            )
        if isinstance(self._updates, ServerUpdates):
            raise ValueError(
                'synchronize() needs update_on="worker", since the servers keep the mean; '
                "to clip it there, pass max_grad_norm="
            )
        weighting = GradientWeight(0.0 if self._enter() else real_number("weight", weight))
        self._check_gradients(unscaled=True)
        averaged, tables = self._average(self._updates, weighting)
        squares = [contribution.measure() for contribution in tables]
        for table, square in zip(self._stepped_tables(), squares, strict=True):
            table.stand_in(square.wait() ** 0.5 + (torch.inf if averaged.overflowed else 0))
        # Loss scaling will skip this step, so its residuals must not reach later steps.
        if codecs.has_residuals(self.compression) and not all_finite(self._gradients()):
            self._updates.drop_residuals()
        self._synchronized = weighting, averaged

    def no_sync(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context in which backward passes send nothing, for gradient accumulation.

        It is needed only with `overlap=True`, around all but the last backward pass of a step.
        """
        return self._sender.paused()

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears the gradients of the parameters and of the embedding tables."""
        self._sender.forget_staged()
        self._synchronized = None
        for table in self._tables:
            table.discard()
        for parameter in self._parameters():
            gradient_edits.forget(parameter)
        self.optimizer.zero_grad(set_to_none)

    def join(self, *, admits: bool = True) -> None:
        """Waits until all workers are out of data, and gives them the same model and state.

        Call it after each epoch, so that workers may have different numbers of batches. All get the
        buffers of the worker that took the most steps since the last `join`. With `local_steps`,
        each keeps its own optimizer state.

        Args:
            admits: Whether restarted workers may enter the job here.
        """
        slots = self._declared_slots()
        if not isinstance(self._updates, WorkerUpdates):
            self._updates.before_join(slots)
        self.kv.join(admits=admits)
        if admits:
            self._state.sync_newcomers()
        if not isinstance(self._updates, WorkerUpdates):
            self._updates.after_join(slots)
        steps, self._state.steps_since_join = self._state.steps_since_join, 0
        while self.kv.num_workers > 1 and not self._resync(slots, steps):
            pass
        if isinstance(self._updates, WorkerUpdates):
            self._updates.note_parameters()

    def state_dict(self) -> dict[str, Any]:
        """Returns the optimizer's state in torch's layout, including what the servers hold.

        It needs an open store, but no other worker.
        """
        for before in self._optimizer_state_dict_pre_hooks.values():
            before(self)
        saved = self.optimizer.state_dict()
        for after in self._optimizer_state_dict_post_hooks.values():
            saved = after(self, saved) or saved
        return saved

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Loads a `state_dict` of this class or of the wrapped optimizer. Every worker calls it."""
        for before in self._optimizer_load_state_dict_pre_hooks.values():
            state_dict = before(self, dict(state_dict)) or state_dict
        self.optimizer.load_state_dict(state_dict)
        for after in self._optimizer_load_state_dict_post_hooks.values():
            after(self)

    def __getstate__(self) -> NoReturn:
        raise TypeError("a DistributedOptimizer cannot be copied or pickled; use its state_dict")

    def _copy_from_rank_zero(self, on_servers: set[torch.nn.Parameter]) -> None:
        rest = {name: each for name, each in local_tensors(self.model) if each not in on_servers}
        if not self._collectives.copy_from(0, rest, cache_names(self.model)):
            cause = "worker 0 was lost before it gave the others its model"
            self.kv._native.abort(cause, lost=True)
            raise JobError(cause)
        if isinstance(self._updates, WorkerUpdates):
            stepped = any(map(has_steps, self.optimizer.state.values()))
            if self._collectives.gather("stepped", stepped).get(0):
                self._updates.copy_state_from(0)
            self._updates.note_parameters()

    def _enter(self) -> bool:
        """Admits this worker if it has restarted. Returns whether so: its gradients are stale."""
        if is_new := self._state.is_new:
            self.zero_grad()
            self.join()
        return is_new

    def _resync(self, slots: list[Slot], steps: int) -> bool:
        """Copies the model of the worker that took most steps. False if that worker is lost."""
        own = [slot.parameter for slot in slots if isinstance(self._updates, WorkerUpdates)]
        # This round also keeps asynchronous workers from pushing before the others have pulled.
        progress = [steps, sum(checksums(own))]
        workers = self._collectives.gather("steps", progress)
        leader, caches = max(workers, key=lambda rank: workers[rank][0]), cache_names(self.model)
        in_sync = all(theirs == progress for theirs in workers.values())
        if not isinstance(self._updates, WorkerUpdates) or in_sync:
            return self._collectives.copy_from(leader, buffers_of(self.model), caches)
        if all(their_steps == steps for their_steps, _ in workers.values()):
            warnings.warn(
                "workers that took the same steps have different parameters; "
                f"all get rank {leader}'s",
                stacklevel=3,
            )
        tensors = dict(local_tensors(self.model))
        copied = self._collectives.copy_from(leader, tensors, caches)
        return copied and self._updates.copy_state_from(leader)

    def _share_groups(self) -> None:
        self.param_groups = self.optimizer.param_groups
        self.state = self.optimizer.state

    def _declared_slots(self) -> list[Slot]:
        slots = self._slots.listed()
        self._updates.declare(slots)
        return slots

    def _stepped_tables(self) -> list[TableStep]:
        return [table for table in self._tables if table.is_stepper]

    def _parameters(self) -> list[torch.Tensor]:
        return [each for group in self.param_groups for each in group["params"]]

    def _gradients(self) -> list[torch.Tensor]:
        return [each.grad for each in self._parameters() if each.grad is not None]

    def _check_gradients(self, unscaled: bool) -> None:
        """Raises unless the gradients are this worker's own, as its backward pass left them."""
        if not self._state.has_stepped:
            misuse.refuse_shards(self.model)
            misuse.refuse_ddp(self.model)
        if edited := self._sender.take_edited(self._parameters(), unscaled):
            misuse.refuse_ddp(self.model)
            name = next(name for name, each in self.model.named_parameters() if each is edited[0])
            raise RuntimeError(
                f"the gradient of {name!r} was changed after the backward pass, as by "
                "clip_grad_norm_, which acts on this worker's gradient and not on the workers' "
                "mean. To clip the mean, pass max_grad_norm= to DistributedOptimizer instead; if "
                "each worker's own is meant to be clipped, scaled or masked, pass "
                "clip_per_worker=True"
            )

    def _unscale(self) -> float:
        """Undoes a GradScaler's factor, unless the caller has. Returns the factor's inverse."""
        scale = getattr(self, "grad_scale", None)
        if scale is None:
            return 1.0
        inverse = 1 / float(scale)
        if gradients := self._gradients():
            torch._foreach_mul_(gradients, inverse)
        return inverse

    def _unscaled_weight(self, weight: float | None) -> GradientWeight:
        has_scaler = hasattr(self, "found_inf")
        self._check_gradients(unscaled=has_scaler and getattr(self, "grad_scale", None) is None)
        if self._overlap and has_scaler and self.compression in ("2bit", "fp16"):
            raise ValueError(
                f"with overlap, gradients leave while they are scaled, which {self.compression} "
                "cannot carry; use 2bit-auto or bf16"
            )
        if getattr(self, "found_inf", False):
            return GradientWeight(weight=0.0)
        return GradientWeight(1.0 if weight is None else weight, self._unscale())

    def _step_on_servers(self, updates: ServerUpdates, weight: float | None) -> None:
        inner = self.optimizer
        for before in inner._optimizer_step_pre_hooks.values():
            before(inner, (inner,), {})
        slots = self._declared_slots()
        active = [slot for slot in slots if slot.active]
        updates.check_holder(active)
        # Started first, so that one wait for a GPU serves the gradients' check too.
        check = updates.start_check(active, at_step=True)
        weighting = self._unscaled_weight(weight)
        changed = updates.finish_check(check, at_step=True)
        if self._clipper and not self._averages:
            weighting = GradientWeight(
                weighting.weight, weighting.scale * self._clipper.clip(self._gradients())
            )
        tables = [table.withhold(weighting.weight) for table in self._stepped_tables()]
        contributions = updates.contributions(slots, weighting)
        if self._clipper and self._averages:
            stage_all(self.kv, contributions.values())
            self._clipper.clip(contributions=[*tables, *contributions.values()])
        for table in self._stepped_tables():
            table.push()
        updates.step(contributions, changed)
        for after in inner._optimizer_step_post_hooks.values():
            after(inner, (inner,), {})

    def _average(
        self, updates: WorkerUpdates, weighting: GradientWeight, loss: Any = None
    ) -> tuple[Averaged, list[Contribution]]:
        """The tables' gradients are withheld, since the servers average them as they step."""
        rows = [each.grad for each in self._parameters() if isinstance(each, Placeholder)]
        overflowed = not all_finite(each for each in rows if each is not None)
        tables = [table.withhold(weighting.weight) for table in self._stepped_tables()]
        number = 0.0 if loss is None else torch.as_tensor(loss).item()
        return updates.average(self._declared_slots(), weighting, number, overflowed), tables

    def _step_on_workers(
        self,
        updates: WorkerUpdates,
        weight: float | None,
        closure: Callable[[], Any] | None,
        loss: Any,
    ) -> None:
        if self._synchronized is None:
            weighting = self._unscaled_weight(weight)
            averaged, tables = self._average(updates, weighting, loss)
        else:
            weighting, averaged = self._synchronized
            if weight not in (None, weighting.weight):
                raise ValueError(
                    f"synchronize() has taken the mean with a weight of {weighting.weight:g}; "
                    f"pass weight={weight:g} to that call"
                )
            self._synchronized = None
            self._unscale()
            # One worker's overflow is now everyone's, whether or not its GradScaler has looked.
            if hasattr(self, "found_inf") and not all_finite(self._gradients()):
                for table in self._stepped_tables():
                    table.discard()
                    table.withhold(0.0)
                    table.push()
                return
            tables = [table.withhold(weighting.weight) for table in self._stepped_tables()]
        if self._clipper:
            self._clipper.clip(self._gradients(), tables)
        first_loss = [averaged.loss]

        # For optimizers such as LBFGS, which evaluate the loss several times in a step.
        def mean_closure() -> Any:
            assert closure is not None
            if first_loss:
                return torch.tensor(first_loss.pop(), dtype=torch.float64)
            updates.note_parameters()
            own = closure()
            self._check_gradients(unscaled=False)
            again, tables = self._average(updates, weighting, own)
            if self._clipper:
                self._clipper.clip(self._gradients(), tables)
            return torch.tensor(again.loss, dtype=torch.float64)

        with updates.following(averaged.schedule):
            self._step_inner(None if closure is None else mean_closure)
        updates.note_parameters()
        for table in self._stepped_tables():
            table.push()

    def _step_locally(
        self,
        updates: LocalUpdates,
        weight: float | None,
        closure: Callable[[], Any] | None,
        loss: Any,
    ) -> None:
        weight = self._unscaled_weight(weight).weight
        if self._clipper and weight:
            self._clipper.clip(self._gradients())
        for table in self._stepped_tables():
            table.withhold(weight)
            table.push()
        first_loss = [loss]

        def clipped_closure() -> Any:
            assert closure is not None
            if first_loss:
                return first_loss.pop()
            again = closure()
            if self._clipper:
                self._clipper.clip(self._gradients())
            return again

        updates.before_step(self._declared_slots(), weight)
        if weight:
            self._step_inner(None if closure is None else clipped_closure)
        updates.after_step()

    def _step_inner(self, closure: Callable[[], Any] | None) -> None:
        # Some optimizers copy every parameter that they have, which a table's placeholder refuses.
        lenient = torch._C.DisableTorchFunctionSubclass if self._tables else contextlib.nullcontext
        with lenient():
            self.optimizer.step(closure)
