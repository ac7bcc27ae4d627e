"""The GPT of examples/gpt.py under kvtrain and under DDP, behind the same calls."""

import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import gloo_exit
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import (
    default_hooks,
    post_localSGD_hook,
    powerSGD_hook,
)
from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager

import kvtrain
import kvtrain.torch as kvt

sys.path.append(str(Path(__file__).resolve().parents[3] / "examples"))
import gpt


class ThroughKvtrain:
    def __init__(self, job: SimpleNamespace, network: gpt.GPT) -> None:
        self.kv = kvtrain.create("dist_sync")
        self.rank, self.workers, self.model = self.kv.rank, self.kv.num_workers, network
        inner = gpt.adamw(network, job.lr)
        self.optimizer = kvt.DistributedOptimizer(inner, network, self.kv, **job.options)
        self.finish = self.optimizer.join
        self.gather, self.close = self.kv.all_gather, self.kv.close

    def step(self) -> None:
        self.optimizer.step()

    def traffic(self) -> list[int]:
        stats = self.kv.stats()
        return [stats.bytes_pushed, stats.bytes_pulled]


class ThroughDdp:
    """Counts only the bytes of the tensors that are reduced, which is the least that can travel."""

    def __init__(self, job: SimpleNamespace, network: gpt.GPT) -> None:
        dist.init_process_group("gloo")
        self.rank, self.workers = dist.get_rank(), dist.get_world_size()
        self.optimizer, self.close = gpt.adamw(network, job.lr), gloo_exit.leave
        self.reduced, self.averager = 0, None
        # What a step reduces without a hook, and so without a call from Python.
        self.unhooked = bytes_of(network) if job.through == "ddp" else 0
        # PowerSGD's hook waits for collectives, which Gloo can finish only with one bucket.
        self.model = torch.nn.parallel.DistributedDataParallel(
            network, gradient_as_bucket_view=True, bucket_cap_mb=100
        )
        self.all_reduce, dist.all_reduce = dist.all_reduce, self.counted_all_reduce
        if job.through == "fp16":
            self.model.register_comm_hook(None, default_hooks.fp16_compress_hook)
        elif job.through == "powersgd":
            state = powerSGD_hook.PowerSGDState(None, job.options["rank"], start_powerSGD_iter=2)
            self.model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        elif job.through == "post-local":
            start = job.options["warmup_steps"]
            state = post_localSGD_hook.PostLocalSGDState(None, None, start, False)
            self.model.register_comm_hook(state, post_localSGD_hook.post_localSGD_hook)
            self.averager = PeriodicModelAverager(job.options["period"], start)

    def counted_all_reduce(self, tensor: torch.Tensor, *more: Any, **named: Any) -> Any:
        self.reduced += tensor.nbytes
        return self.all_reduce(tensor, *more, **named)

    def step(self) -> None:
        self.optimizer.step()
        self.reduced += self.unhooked
        if self.averager:
            self.averager.average_parameters(self.model.parameters())

    def finish(self) -> None:
        if self.averager:
            PeriodicModelAverager(1).average_parameters(self.model.parameters())

    def traffic(self) -> list[int]:
        return [self.reduced, self.reduced]

    def gather(self, own: Any) -> list[Any]:
        everyone = [None] * self.workers
        dist.all_gather_object(everyone, own)
        return everyone


def validation_loss(model: torch.nn.Module, text: torch.Tensor) -> float:
    with torch.no_grad():
        return sum(len(part) * model(part).item() for part in text.split(64)) / len(text)


def start(job: SimpleNamespace, network: gpt.GPT) -> ThroughKvtrain | ThroughDdp:
    torch.set_num_threads(1)
    return (ThroughKvtrain if job.through == "kvtrain" else ThroughDdp)(job, network)


def bytes_of(network: gpt.GPT) -> int:
    return sum(parameter.nbytes for parameter in network.parameters())
