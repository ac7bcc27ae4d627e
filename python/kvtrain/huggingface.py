"""Hugging Face's `Trainer`, with kvtrain in place of DDP. It needs the `huggingface` extra."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterable
from typing import Any

import accelerate
import torch
import transformers
from typing_extensions import override

from kvtrain.errors import CheckpointError
from kvtrain.store import KVStore
from kvtrain.torch.frameworks.optimizer import OPTION_NAMES, FrameworkOptimizer
from kvtrain.torch.frameworks.server_checkpoint import (
    ServerCheckpoint,
    has_large_table,
    leaving_out_tables,
    read_record,
)
from kvtrain.torch.frameworks.stores import check_same_workers, store_for, table_modules

__all__ = ["Seq2SeqTrainer", "Trainer"]

_FOLDER = "kvtrain_state"


class Trainer(transformers.Trainer):
    """A `transformers.Trainer` whose workers train through the parameter servers.

    To use another subclass of that class, such as TRL's, derive from both:
    `class MyTrainer(kvtrain.huggingface.Trainer, SFTTrainer)`.

    Args:
        args: The arguments of `transformers.Trainer`.
        kv: The store. By default it is that of the model's tables, or `kvtrain.create()`.
        kwargs: The keywords of `transformers.Trainer`, and those of `DistributedOptimizer`, such
            as `compression` and `local_steps`. Here `update_on` is "worker" by default,
            except under "2bit-auto" with an optimizer that the servers have.
    """

    def __init__(self, *args: Any, kv: KVStore | None = None, **kwargs: Any) -> None:
        self._options = {name: kwargs.pop(name) for name in OPTION_NAMES & kwargs.keys()}
        self._given_store = kv
        self._wrapper: FrameworkOptimizer | None = None
        super().__init__(*args, **kwargs)
        if self.is_fsdp_enabled or self.is_deepspeed_enabled:
            raise ValueError("kvtrain takes the place of FSDP and DeepSpeed; leave them out")
        if self.args.enable_jit_checkpoint:
            raise ValueError(
                "with enable_jit_checkpoint each worker would save at a step of its own, and "
                "kvtrain needs all at one; use save_steps"
            )
        self.kv = self._choose_store()

    @override
    def create_accelerator_and_postprocess(self) -> None:
        super().create_accelerator_and_postprocess()
        # The Trainer has no way to name the accelerator's class.
        self.accelerator.__class__ = _Accelerator
        self.accelerator.wrap = self._wrap_optimizer

    @override
    def train(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().train(*args, **kwargs)
        finally:
            # With this mark, another Trainer would take the model for one that is under DDP.
            self.model.__dict__.pop("_is_accelerate_prepared", None)

    @override
    def evaluation_loop(self, *args: Any, **kwargs: Any) -> Any:
        self._join_if_stepped()
        return super().evaluation_loop(*args, **kwargs)

    @override
    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        output_dir = self.args.output_dir if output_dir is None else output_dir
        lacks_tables = self._files_lack_tables()
        folder = os.path.join(output_dir, _FOLDER)
        if lacks_tables:
            self._server_checkpoint(output_dir).save(holds_only_copy=True)
        elif self.args.should_save and read_record(folder):
            # It is an earlier run's, and would be loaded over the new files.
            shutil.rmtree(folder)
        with leaving_out_tables(lacks_tables):
            super().save_model(output_dir, _internal_call)

    def _choose_store(self) -> KVStore:
        kv = store_for(self.model, self._given_store)
        remedy = (
            "without a GPU, pass use_cpu=True to TrainingArguments; under srun, start torchrun "
            "on each node; and call kvtrain.create() in every process"
        )
        check_same_workers(kv, self.args.process_index, self.args.world_size, remedy)
        return kv

    def _wrap_optimizer(self, optimizer: torch.optim.Optimizer) -> FrameworkOptimizer:
        # `model_init` makes a new model for each run.
        if self._wrapper and self._wrapper.model is not self.model:
            self.kv = self._choose_store()
        self._wrapper = FrameworkOptimizer(optimizer, self.model, self.kv, self._options)
        return self._wrapper

    def _join_if_stepped(self) -> None:
        if self._wrapper:
            self._wrapper.join_if_stepped()

    def _server_checkpoint(self, checkpoint: str) -> ServerCheckpoint:
        optimizers = [self._wrapper] if self._wrapper else []
        return ServerCheckpoint(self.kv, self.model, optimizers, os.path.join(checkpoint, _FOLDER))

    def _files_lack_tables(self) -> bool:
        """PEFT saves only its adapters."""
        has_adapters = hasattr(self.model, "peft_config") and bool(table_modules(self.model))
        return has_adapters or has_large_table(self.model)

    def _holds_only_copy(self, checkpoint: str) -> bool:
        record = self._server_checkpoint(checkpoint).find()
        return bool(record and record["tables"])

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        self._join_if_stepped()
        super()._save_checkpoint(*args, **kwargs)
        # A wait in the store would time out while rank 0 writes a large model.
        self.accelerator.wait_for_everyone()

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        lacks_tables, checkpoint = self._files_lack_tables(), self._server_checkpoint(output_dir)
        with leaving_out_tables(lacks_tables):
            super()._save_optimizer_and_scheduler(output_dir)
        if checkpoint.is_needed and not lacks_tables:
            self.accelerator.wait_for_everyone()
            checkpoint.save(holds_only_copy=False)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, *args: Any, **kwargs: Any) -> None:
        with leaving_out_tables(self._holds_only_copy(resume_from_checkpoint)):
            super()._load_from_checkpoint(resume_from_checkpoint, *args, **kwargs)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        super()._load_optimizer_and_scheduler(checkpoint)
        if checkpoint is not None:
            self._server_checkpoint(checkpoint).load()

    def _finalize_training(self, *args: Any, **kwargs: Any) -> Any:
        self._join_if_stepped()
        return super()._finalize_training(*args, **kwargs)

    def _load_best_model(self) -> None:
        best = self.state.best_model_checkpoint
        holds_only_copy = self._holds_only_copy(best)
        with leaving_out_tables(holds_only_copy):
            super()._load_best_model()
        if holds_only_copy:
            self._server_checkpoint(best).load()

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        paths = tuple(f"{path}." for path in table_modules(self.model))
        if missing := [key for key in load_result.missing_keys if key.startswith(paths)]:
            raise CheckpointError(
                f"the checkpoint lacks {missing}; large tables are in its folder {_FOLDER}, which "
                "every host must see"
            )
        super()._issue_warnings_after_load(load_result)


class Seq2SeqTrainer(Trainer, transformers.Seq2SeqTrainer):
    """The same as `Trainer`, for `transformers.Seq2SeqTrainer`."""


class _Accelerator(accelerate.Accelerator):
    """Wraps the optimizer instead of the model."""

    wrap: Callable[[torch.optim.Optimizer], FrameworkOptimizer]
    _wrapper: FrameworkOptimizer | None = None

    def prepare_model(
        self,
        model: torch.nn.Module,
        device_placement: bool | None = None,
        evaluation_mode: bool = False,
    ) -> Any:
        # For evaluation, a model gets its autocast and is compiled, but is not put under DDP.
        return super().prepare_model(model, device_placement, evaluation_mode=True)

    def prepare_optimizer(
        self, optimizer: torch.optim.Optimizer, device_placement: bool | None = None
    ) -> Any:
        if not isinstance(optimizer, accelerate.optimizer.AcceleratedOptimizer):
            optimizer = self._wrapper = self.wrap(optimizer)
        # Placing the state on the device would copy all of the servers' there and back.
        return super().prepare_optimizer(optimizer, device_placement=False)

    def no_sync(self, model: torch.nn.Module) -> contextlib.AbstractContextManager[None]:
        return self._wrapper.no_sync() if self._wrapper else contextlib.nullcontext()

    def backward(self, loss: torch.Tensor, **kwargs: Any) -> None:
        if self._wrapper:
            self._wrapper.note_backward()
        super().backward(loss, **kwargs)

    def clip_grad_norm_(
        self, parameters: Iterable[torch.Tensor], max_norm: float, norm_type: float = 2
    ) -> Any:
        """The Trainer calls it before every step, if only to log the norm."""
        if self._wrapper:
            self._wrapper.complete_gradients(self.scaler)
            if self._wrapper.keeps_mean_on_servers:
                if norm_type != 2:
                    raise ValueError('the servers clip by the 2-norm; pass update_on="worker"')
                return self._wrapper.limit_norm(max_norm)
        return super().clip_grad_norm_(parameters, max_norm, norm_type)
