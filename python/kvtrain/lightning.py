"""A strategy for Lightning, with kvtrain in place of DDP. It needs the `lightning` extra."""

import contextlib
import itertools
import os
import secrets
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import lightning.pytorch as pl
import torch
from lightning.fabric.utilities.cloud_io import get_filesystem
from lightning.pytorch.core.optimizer import LightningOptimizer
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy
from typing_extensions import override

from kvtrain.errors import CheckpointError, JobError
from kvtrain.store import KVStore
from kvtrain.torch.collectives import Collectives
from kvtrain.torch.frameworks.lightning_callbacks import JoinWorkers, RequeueBetweenBatches
from kvtrain.torch.frameworks.optimizer import OPTION_NAMES, FrameworkOptimizer
from kvtrain.torch.frameworks.server_checkpoint import (
    ServerCheckpoint,
    has_large_table,
    leaving_out_tables,
)
from kvtrain.torch.frameworks.stores import check_same_workers, store_for, table_modules

__all__ = ["KVTrainStrategy"]

# A checkpoint's entry, and the suffix of its folder.
_KEY = "kvtrain"
_STRATEGY_OPTIONS = frozenset(
    [
        *("accelerator", "parallel_devices", "cluster_environment", "checkpoint_io"),
        *("precision_plugin", "process_group_backend", "timeout", "start_method"),
    ]
)


class KVTrainStrategy(DDPStrategy):
    """Trains through the parameter servers: `Trainer(strategy=KVTrainStrategy(...))`.

    Processes start, and metrics are reduced, as under `DDPStrategy`. The optimizers that
    `configure_optimizers` returns are torch's own.

    Args:
        kv: The store. By default it is that of the module's tables, or `kvtrain.create()`.
        options: The keywords of `DistributedOptimizer`, such as `compression` and `local_steps`,
            and those of `DDPStrategy` that are not for DDP, such as `timeout` and `start_method`.
            Here `update_on` is "worker" by default, except under "2bit-auto" with an optimizer
            that the servers have.
    """

    def __init__(self, *, kv: KVStore | None = None, **options: Any) -> None:
        if unknown := options.keys() - OPTION_NAMES - _STRATEGY_OPTIONS:
            raise TypeError(f"KVTrainStrategy has no option {min(unknown)!r}")
        self._options = {name: options.pop(name) for name in OPTION_NAMES & options.keys()}
        if "KVTRAIN_RANK" in os.environ and "LOCAL_RANK" in os.environ:
            # `kvtrain launch` sets torchrun's variables, also inside a Slurm allocation.
            options.setdefault("cluster_environment", TorchElasticEnvironment())
        super().__init__(**options)
        self._kv = kv
        # By the module's own optimizer, which Lightning and its callbacks go on seeing.
        self._wrappers: dict[torch.optim.Optimizer, FrameworkOptimizer] = {}
        self._accumulates = False
        self._lacks_tables = False
        self._loading_path = ""

    @property
    def kv(self) -> KVStore:
        """The store. A module's `setup` and `configure_model` can make tables in it."""
        if not torch.distributed.is_initialized() and self._kv is None:
            raise RuntimeError("the store exists from the module's setup() on")
        kv = store_for(self.lightning_module, self._kv)
        remedy = (
            "give the Trainer the launcher's devices= and num_nodes=; and where Lightning starts "
            "the processes, make tables in setup(), with self.trainer.strategy.kv"
        )
        check_same_workers(kv, self.global_rank, self.world_size, remedy)
        self._kv = kv
        return kv

    @override
    def configure_ddp(self) -> None:
        pass

    @override
    def setup_optimizers(self, trainer: pl.Trainer) -> None:
        super().setup_optimizers(trainer)
        self._wrappers = {}
        for optimizer in self.optimizers:
            self._wrapper_of(optimizer)
        # A strategy has no say in clipping, and its own hooks come after those of callbacks.
        self.precision_plugin.clip_gradients = self._clip_gradients
        if not any(isinstance(each, JoinWorkers) for each in trainer.callbacks):
            trainer.callbacks[:0] = [JoinWorkers(), RequeueBetweenBatches()]

    @override
    @contextlib.contextmanager
    def block_backward_sync(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for wrapper in self._wrappers.values():
                stack.enter_context(wrapper.no_sync())
            stack.callback(setattr, self, "_accumulates", self._accumulates)
            self._accumulates = True
            yield

    @override
    def backward(
        self,
        closure_loss: torch.Tensor,
        optimizer: torch.optim.Optimizer | None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        module, precision = self.lightning_module, self.precision_plugin
        loss = precision.pre_backward(closure_loss, module)
        precision.backward(loss, module, optimizer, *args, **kwargs)
        for wrapper in self._wrappers.values():
            wrapper.note_backward()
        # Under manual optimization there is no optimizer, and more backward passes may follow.
        if optimizer is not None and not self._accumulates:
            self._complete_gradients(optimizer)
        return precision.post_backward(loss, module)

    @override
    def optimizer_step(
        self,
        optimizer: torch.optim.Optimizer,
        closure: Callable[[], Any],
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        def completing_closure() -> Any:
            loss = closure()
            self._complete_gradients(optimizer)
            return loss

        stepped = self._wrapper_of(optimizer) or optimizer
        return super().optimizer_step(stepped, completing_closure, *args, **kwargs)

    @override
    def lightning_module_state_dict(self) -> Any:
        if has_peers := self._saves_with_peers():
            self._join_if_stepped()
        self._lacks_tables = has_peers and has_large_table(self.lightning_module)
        # Only rank 0's checkpoint is written.
        with leaving_out_tables(self._lacks_tables or not self.is_global_zero):
            return super().lightning_module_state_dict()

    @override
    def optimizer_state(self, optimizer: torch.optim.Optimizer) -> Any:
        try:
            with leaving_out_tables(self._lacks_tables):
                return super().optimizer_state(optimizer) if self.is_global_zero else {}
        except JobError as error:
            if not self.lightning_module.trainer.interrupted:
                raise
            # The weights are still worth saving.
            warnings.warn(f"the checkpoint lacks the optimizer's state: {error}", stacklevel=2)
            indices = itertools.count()
            groups = [
                group | {"params": [next(indices) for _ in group["params"]]}
                for group in optimizer.param_groups
            ]
            return {"state": {}, "param_groups": groups}

    @override
    def save_checkpoint(
        self, checkpoint: dict[str, Any], filepath: str | os.PathLike[str], **kwargs: Any
    ) -> None:
        entry = self._save_store(checkpoint, filepath) if self._saves_with_peers() else None
        super().save_checkpoint(checkpoint | ({_KEY: entry} if entry else {}), filepath, **kwargs)
        self._remove_folders(filepath, kept=entry["folder"] if entry else None)

    @override
    def remove_checkpoint(self, filepath: str | os.PathLike[str]) -> None:
        super().remove_checkpoint(filepath)
        self._remove_folders(filepath, kept=None)

    @override
    def load_checkpoint(self, checkpoint_path: str | os.PathLike[str], **kwargs: Any) -> Any:
        # `last.ckpt` may be a link.
        path = os.fspath(checkpoint_path)
        self._loading_path = os.path.realpath(path) if os.path.islink(path) else path
        return super().load_checkpoint(checkpoint_path, **kwargs)

    @override
    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        lacks_tables = checkpoint.get(_KEY, {}).get("holds_only_copy", False)
        if lacks_tables and not self._saved_with(checkpoint).find():
            raise CheckpointError(
                f"the checkpoint's tables are in {self._loading_path}.{_KEY}, which every host "
                "must see"
            )
        with leaving_out_tables(lacks_tables):
            super().load_model_state_dict(checkpoint, strict)
        if lacks_tables and self.lightning_module.trainer.state.fn != "fit":
            self._saved_with(checkpoint).load()

    @override
    def load_optimizer_state_dict(self, checkpoint: Mapping[str, Any]) -> None:
        super().load_optimizer_state_dict(checkpoint)
        self._saved_with(checkpoint).load()

    def _wrapper_of(self, optimizer: torch.optim.Optimizer) -> FrameworkOptimizer | None:
        """None for the stand-in of a module that has no optimizer."""
        if isinstance(optimizer, LightningOptimizer):
            optimizer = optimizer.optimizer
        if optimizer in self._wrappers.values():
            assert isinstance(optimizer, FrameworkOptimizer)
            return optimizer
        if optimizer not in self._wrappers and optimizer.param_groups:
            module = self.lightning_module
            self._wrappers[optimizer] = FrameworkOptimizer(
                optimizer, module, self.kv, self._options
            )
        return self._wrappers.get(optimizer)

    def _complete_gradients(self, optimizer: torch.optim.Optimizer) -> FrameworkOptimizer | None:
        if wrapper := self._wrapper_of(optimizer):
            wrapper.complete_gradients(getattr(self.precision_plugin, "scaler", None))
        return wrapper

    def _clip_gradients(
        self,
        optimizer: torch.optim.Optimizer,
        clip_val: float = 0.0,
        gradient_clip_algorithm: str = "norm",
    ) -> None:
        wrapper, precision = self._complete_gradients(optimizer), self.precision_plugin
        if not (wrapper and wrapper.keeps_mean_on_servers and clip_val > 0):
            clipped = wrapper or optimizer
            type(precision).clip_gradients(precision, clipped, clip_val, gradient_clip_algorithm)
        elif gradient_clip_algorithm == "norm":
            wrapper.limit_norm(clip_val)
        else:
            raise ValueError('the servers clip only by norm; pass update_on="worker"')

    def _join_if_stepped(self) -> None:
        for wrapper in self._wrappers.values():
            wrapper.join_if_stepped()

    def _saves_with_peers(self) -> bool:
        """After an exception, a worker saves what it has, since the others may never call."""
        uses_store = self._wrappers or table_modules(self.lightning_module)
        return bool(uses_store) and not self.lightning_module.trainer.interrupted

    def _save_store(
        self, checkpoint: Mapping[str, Any], filepath: str | os.PathLike[str]
    ) -> dict[str, Any] | None:
        """Returns the checkpoint's entry for the folder, if there is one."""
        # A wait in the store would time out while rank 0 reads a large state.
        self.barrier()
        # The name is new, since a file that is about to be replaced still needs its own folder.
        own = f"{filepath}.{_KEY}", secrets.token_hex(8)
        parent, name = Collectives(self.kv).gather("folder", own)[0]
        folder = self._server_checkpoint(f"{parent}/{name}")
        resumes = "optimizer_states" in checkpoint and folder.is_needed
        is_saved = (self._lacks_tables or resumes) and folder.save(self._lacks_tables)
        return {"folder": name, "holds_only_copy": self._lacks_tables} if is_saved else None

    def _server_checkpoint(self, folder: str) -> ServerCheckpoint:
        return ServerCheckpoint(self.kv, self.lightning_module, [*self._wrappers.values()], folder)

    def _saved_with(self, checkpoint: Mapping[str, Any]) -> ServerCheckpoint:
        name = checkpoint.get(_KEY, {}).get("folder", "")
        return self._server_checkpoint(f"{self._loading_path}.{_KEY}/{name}")

    def _remove_folders(self, filepath: str | os.PathLike[str], kept: str | None) -> None:
        parent, files = f"{filepath}.{_KEY}", get_filesystem(filepath)
        if not (self.is_global_zero and files.exists(parent)):
            return
        for path in files.ls(parent, detail=False) if kept else [parent]:
            if os.path.basename(path) != kept:
                files.rm(path, recursive=True)
