"""A `DistributedOptimizer` for a loop that was written for DDP."""

import inspect
import math
import sys
from collections.abc import Mapping
from typing import Any

import torch

from kvtrain.compression import name_of
from kvtrain.store import KVStore
from kvtrain.torch.clipping import Clipper
from kvtrain.torch.mean_keys import is_synchronous
from kvtrain.torch.norms import all_finite
from kvtrain.torch.optimizer import DistributedOptimizer
from kvtrain.torch.server_settings import is_on_servers
from kvtrain.torch.slots import free_prefix
from kvtrain.torch.worker_updates import WorkerUpdates

OPTION_NAMES = frozenset(list(inspect.signature(DistributedOptimizer).parameters)[3:])


class FrameworkOptimizer(DistributedOptimizer):
    """Under DDP all workers have the mean gradient before they unscale, clip and step.

    After `complete_gradients` they have it here too, unless it stays on the servers or each takes
    steps of its own. In every case their loss scalers all make the same decision.
    """

    # All workers skip a step together, so none has to be called for the others' sake.
    _step_supports_amp_scaling = False

    def __init__(
        self,
        optimizer: torch.optim.Optimizer,
        model: torch.nn.Module,
        kv: KVStore,
        options: Mapping[str, Any],
    ) -> None:
        if isinstance(optimizer, DistributedOptimizer):
            raise TypeError(
                "the optimizer is wrapped for you; pass torch's own, and give the "
                "DistributedOptimizer's options to kvtrain's Trainer or strategy"
            )
        is_local = options.get("local_steps") is not None
        defaults: dict[str, Any] = {"prefix": free_prefix(kv, model)}
        # Only the servers' own steps make up for the delay of error feedback, which harms Adam.
        codec = name_of(options.get("compression") or kv._compression)
        needs_servers = codec == "2bit-auto" and is_on_servers(optimizer)
        if is_synchronous(kv) and not is_local and not needs_servers:
            defaults["update_on"] = "worker"
        options = defaults | dict(options)
        super().__init__(optimizer, model, kv, **options)
        # What decides which keys it has, and what they hold.
        self.layout = [options["prefix"], "local" if is_local else self.update_on]
        # The framework's own files have what all workers have in common.
        self._state.saves_model = is_local
        self._is_complete = False
        self._is_scaled = False
        self._norm_limit: tuple[float, torch.Tensor] | None = None

    @property
    def keeps_mean_on_servers(self) -> bool:
        """Whether only `limit_norm` can clip the gradient."""
        return self.update_on == "server" and self._averages

    def note_backward(self) -> None:
        self._is_complete = False

    def complete_gradients(self, scaler: torch.amp.GradScaler | None) -> None:
        """Call it once a step's backward passes have ended. A second call does nothing."""
        if self._is_complete:
            return
        self._is_complete = True
        self._is_scaled = scaler is not None and scaler.is_enabled()
        if self._is_scaled and self._overlap:
            raise ValueError("overlap=True cannot be used with fp16's loss scaling here; use bf16")
        if self._is_scaled and self._has_any_overflowed():
            for values in self._gradient_values():
                values.fill_(math.inf)
        # LBFGS needs the mean loss too, which only `step` gives it.
        elif isinstance(self._updates, WorkerUpdates) and not isinstance(
            self.optimizer, torch.optim.LBFGS
        ):
            scale = 1.0 if scaler is None else scaler.get_scale()
            # Codecs and their residuals need gradients whose scale does not change.
            self._multiply_gradients(1 / scale)
            self.synchronize()
            self._multiply_gradients(scale)

    def limit_norm(self, max_norm: float) -> torch.Tensor:
        """Has the servers clip the next step's mean. That step writes its norm to the result."""
        limit = min(max_norm, self._clipper.max_norm if self._clipper else sys.float_info.max)
        self._norm_limit = limit, torch.tensor(math.inf)
        return self._norm_limit[1]

    def join_if_stepped(self) -> None:
        """Gives all workers the same exact model, as for an evaluation or a checkpoint."""
        if self._state.steps_since_join:
            self.join()

    def _step_on_servers(self, *arguments: Any) -> None:
        if self._norm_limit is None:
            return super()._step_on_servers(*arguments)
        (limit, norm), self._norm_limit = self._norm_limit, None
        own, self._clipper = self._clipper, Clipper(limit)
        try:
            super()._step_on_servers(*arguments)
            norm.fill_(self._clipper.norm or 0.0)
        finally:
            self._clipper = own

    def _check_gradients(self, unscaled: bool) -> None:
        super()._check_gradients(unscaled or self._is_scaled)

    def _has_any_overflowed(self) -> bool:
        has_overflowed = not all_finite(self._gradients())
        if not self._averages:
            return has_overflowed
        return bool(self._collectives.sum("overflows", [has_overflowed])[0])

    def _gradient_values(self) -> list[torch.Tensor]:
        """Aliases through which a change does not count as the script's."""
        return [(each._values() if each.is_sparse else each).data for each in self._gradients()]

    def _multiply_gradients(self, factor: float) -> None:
        if factor != 1 and (values := self._gradient_values()):
            torch._foreach_mul_(values, factor)
