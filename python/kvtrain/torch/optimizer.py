"""The optimizer that makes a PyTorch script a worker."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any, Literal

import torch

from kvtrain import compression as codecs
from kvtrain.arguments import real_number
from kvtrain.errors import JobError
from kvtrain.store import KVStore
from kvtrain.torch.collectives import Collectives
from kvtrain.torch.fingerprint import checksum
from kvtrain.torch.mean_keys import all_finite
from kvtrain.torch.sender import Sender, Share
from kvtrain.torch.server_updates import ServerUpdates, check_stateless
from kvtrain.torch.slots import Slot, Slots, cache_names, local_tensors
from kvtrain.torch.table_steps import table_steps
from kvtrain.torch.worker_state import WorkerState
from kvtrain.torch.worker_updates import Averaged, WorkerUpdates


class DistributedOptimizer(torch.optim.Optimizer):
    """Trains one model on all workers, from rank 0's parameters and buffers.

    It shares its parameter groups with `optimizer`, so a scheduler may be given either of the two.
    Every worker makes it, and so waits for the others. A restarted worker does not: it enters at
    their next `join`, for which its first `step` waits.

    Args:
        optimizer: A torch optimizer of the model's parameters.
        model: Its `state_dict` names are the keys. Its tables are stepped too.
        kv: The store.
        compression: As for `KVStore.set_gradient_compression`.
        update_on: With "server" the servers run the optimizer's rule and hold its state. With
            "worker" they only average, and any optimizer runs on every worker.
        overlap: Dense gradients leave during the backward pass, and must not be changed after it.
        prefix: Leads every key, to keep several models on one store apart.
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
    ) -> None:
        _check_arguments(optimizer, model, kv, update_on)
        self.compression = codecs.name_of(compression)
        super().__init__([torch.empty(0)], optimizer.defaults)
        self.optimizer = optimizer
        self.model = model
        self.kv = kv
        self.update_on = update_on
        self._overlap = overlap
        self._collectives = Collectives(kv)
        self._sender = Sender(kv, overlap)
        self._tables = table_steps(model, optimizer, kv)
        self._updates = (
            ServerUpdates(self._collectives, optimizer, self._sender, compression)
            if update_on == "server"
            else WorkerUpdates(
                self._collectives, optimizer, self._sender, compression, len(self._tables)
            )
        )
        self._slots = Slots(model, optimizer, kv, prefix)
        self._synchronized: tuple[Share, Averaged] | None = None
        self._share_groups()
        optimizer.register_load_state_dict_post_hook(lambda _: self._share_groups())

        slots = self._declared_slots()
        self._state = WorkerState(
            model, prefix, self._slots, self._updates, self._tables, self._collectives
        )
        on_servers = {slot.parameter for slot in slots if update_on == "server"}
        if kv.num_workers > 1:
            self._collectives.declare("steps", (kv.num_workers, 2))
        if kv.num_workers > 1 and not self._state.is_new:
            rest = {name: each for name, each in local_tensors(model) if each not in on_servers}
            if not self._collectives.copy_from(0, rest, cache_names(model)):
                raise JobError("worker 0 was lost before it gave the others its model")

    def step(self, closure: Callable[[], Any] | None = None, *, weight: float | None = None) -> Any:
        """One round, whose gradient is the mean of the workers', weighted by `weight`.

        `weight` is 1 by default; the batch's size makes the round equal to one joined batch.
        """
        if weight is not None:
            weight = real_number("weight", weight)
        if self._enter():
            weight = 0.0
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        slots = self._declared_slots()
        if isinstance(self._updates, ServerUpdates):
            self._updates.check([slot for slot in slots if slot.active])
            share = self._unscaled_share(weight)
            self._push_tables(share.weight)
            self._updates.step(slots, share)
        else:
            loss = self._step_locally(self._updates, weight, closure, loss)
        self._state.steps_since_join += 1
        self._state.has_stepped = True
        # Or a scheduler of the inner optimizer would warn that it was stepped first.
        self.optimizer._opt_called = True  # type: ignore[attr-defined]
        return loss

    def synchronize(self, *, weight: float = 1.0) -> None:
        """Replaces the gradients by the workers' mean now, so that they can be clipped as one."""
        if isinstance(self._updates, ServerUpdates):
            raise ValueError('synchronize() needs update_on="worker": the servers keep the mean')
        share = Share(0.0 if self._enter() else real_number("weight", weight))
        self._sender.check_departures()
        averaged = self._average(self._updates, share)
        for table, norm in zip(self._tables, averaged.table_norms, strict=True):
            table.stand_in(norm)
        # Loss scaling will skip this step, so none of it may reach later ones.
        if self.compression.startswith("2bit") and not all_finite(self._gradients()):
            self._updates.drop_residuals()
        self._synchronized = share, averaged

    def no_sync(self) -> contextlib.AbstractContextManager[None]:
        """With `overlap`, keeps the gradients of the backward passes within it on this worker."""
        return self._sender.paused()

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._sender.forget_departures()
        self._synchronized = None
        for table in self._tables:
            table.discard()
        self.optimizer.zero_grad(set_to_none)

    def join(self, *, admits: bool = True) -> None:
        """Waits until all workers are out of data, and leaves them with the same model and state.

        Buffers are those of the worker that took most steps since the last join. With `admits`,
        restarted workers enter the job here.
        """
        slots = self._declared_slots()
        self.kv.join(admits=admits)
        if admits:
            self._state.welcome()
        if isinstance(self._updates, ServerUpdates):
            self._updates.after_join(slots)
        steps, self._state.steps_since_join = self._state.steps_since_join, 0
        while self.kv.num_workers > 1 and not self._level(slots, steps):
            pass

    def state_dict(self) -> dict[str, Any]:
        if self.update_on == "server":
            warnings.warn(
                "the servers hold this optimizer's state, so its state_dict has only the settings",
                stacklevel=2,
            )
        return self.optimizer.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.update_on == "server":
            check_stateless(state_dict["state"])
        self.optimizer.load_state_dict(state_dict)

    def _enter(self) -> bool:
        """Lets a restarted worker in. Its gradients are then those of parameters long past."""
        if is_new := self._state.is_new:
            self.zero_grad()
            self.join()
        return is_new

    def _level(self, slots: list[Slot], steps: int) -> bool:
        """Copies from the worker that took most steps. False if that is lost meanwhile."""
        own = [slot.parameter for slot in slots if self.update_on == "worker"]
        # This round also keeps asynchronous workers from pushing before the others have pulled.
        workers = self._collectives.gather("steps", [1 + steps, sum(map(checksum, own)) % 2**52])
        leader, caches = int(workers[:, 0].argmax()), cache_names(self.model)
        present = workers[workers[:, 0] > 0]
        if isinstance(self._updates, ServerUpdates) or (present == present[0]).all():
            return self._collectives.copy_from(leader, dict(self.model.named_buffers()), caches)
        if (present[:, 0] == 1 + steps).all():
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

    def _gradients(self) -> list[torch.Tensor]:
        parameters = (each for group in self.param_groups for each in group["params"])
        return [each.grad for each in parameters if each.grad is not None]

    def _unscale(self) -> float:
        """Undoes a GradScaler's factor, unless the caller has. Returns the factor's inverse."""
        scale = getattr(self, "grad_scale", None)
        if scale is None:
            return 1.0
        inverse = 1 / float(scale)
        for gradient in self._gradients():
            gradient.mul_(inverse)
        return inverse

    def _unscaled_share(self, weight: float | None) -> Share:
        self._sender.check_departures()
        if self._overlap and hasattr(self, "found_inf") and self.compression in ("2bit", "fp16"):
            raise ValueError(
                f"with overlap, gradients leave while they are scaled, which {self.compression} "
                "cannot carry; use 2bit-auto or bf16"
            )
        if getattr(self, "found_inf", False):
            return Share(weight=0.0)
        return Share(1.0 if weight is None else weight, self._unscale())

    def _push_tables(self, weight: float) -> None:
        for table in self._tables:
            table.push(weight)

    def _average(self, updates: WorkerUpdates, share: Share, loss: Any = None) -> Averaged:
        squares = [table.withhold() for table in self._tables]
        number = 0.0 if loss is None else torch.as_tensor(loss).item()
        return updates.average(self._declared_slots(), share, number, squares)

    def _step_locally(
        self,
        updates: WorkerUpdates,
        weight: float | None,
        closure: Callable[[], Any] | None,
        loss: Any,
    ) -> Any:
        if self._synchronized is None:
            share = self._unscaled_share(weight)
            averaged = self._average(updates, share, loss)
        else:
            (share, averaged), self._synchronized = self._synchronized, None
            if weight not in (None, share.weight):
                warnings.warn(
                    "the mean is already taken: pass weight= to synchronize()", stacklevel=4
                )
            self._unscale()
            # One worker's overflow is now everyone's, whether or not its GradScaler has looked.
            skip = hasattr(self, "found_inf") and not all_finite(self._gradients())
            for table in self._tables:
                table.remove_stand_in()
            if skip:
                self._push_tables(0.0)
                return loss

        first_loss = [averaged.loss]

        # For optimizers such as LBFGS, which evaluate the loss several times in a step.
        def mean_closure() -> Any:
            assert closure is not None
            mean = first_loss.pop() if first_loss else self._average(updates, share, closure()).loss
            return torch.tensor(mean, dtype=torch.float64)

        with updates.following(averaged.schedule):
            self.optimizer.step(None if closure is None else mean_closure)
        self._push_tables(share.weight)
        return loss


def _check_arguments(optimizer: object, model: object, kv: object, update_on: str) -> None:
    if not isinstance(optimizer, torch.optim.Optimizer) or isinstance(
        optimizer, DistributedOptimizer
    ):
        raise TypeError(f"optimizer must be one of torch's, not {type(optimizer).__name__}")
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    if not isinstance(kv, KVStore):
        raise TypeError(f"kv must come from kvtrain.create(), not be {type(kv).__name__}")
    if update_on not in ("server", "worker"):
        raise ValueError(f'update_on must be "server" or "worker", not {update_on!r}')
