"""A PyTorch model of many tables, on kvtrain or on TorchRec. Both run row-wise Adagrad."""

import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import work
from torch import nn

UNTIMED_STEPS = 10
EPS = 1e-4


class Model(nn.Module):
    def __init__(self, tables: nn.Module, inputs: int, join: Callable[[Any], Any]) -> None:
        super().__init__()
        self.tables = tables
        self.join = join
        torch.manual_seed(0)
        self.top = nn.Sequential(
            nn.Linear(inputs, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1)
        )

    def forward(self, batch: tuple[Any, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
        """The loss, and the tables' outputs side by side."""
        features, labels = batch
        rows = self.join(self.tables(features))
        return nn.functional.binary_cross_entropy_with_logits(self.top(rows)[:, 0], labels), rows


def zipf_batches(rank: int, job: SimpleNamespace) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Each has a row of ids for each table, and labels that follow from the first table's."""
    random = np.random.RandomState(rank)
    chances = np.arange(1, job.rows + 1) ** -job.exponent
    shape = (UNTIMED_STEPS + job.steps, job.tables, job.batch_size)
    ranks = random.choice(job.rows, shape, p=chances / chances.sum())
    ids = torch.from_numpy(np.random.RandomState(0).permutation(job.rows)[ranks])
    return [(each, (each[0] % 2).float()) for each in ids]


def measure(
    rank: int,
    job: SimpleNamespace,
    model: nn.Module,
    batches: list[Any],
    optimizer: torch.optim.Optimizer,
) -> None:
    for index in range(UNTIMED_STEPS + job.steps):
        if index == UNTIMED_STEPS:
            # Later on, rounding has moved some ReLU across zero, and the systems drift apart.
            with torch.no_grad():
                _, rows = model(batches[0])
            start = time.perf_counter()
        optimizer.zero_grad()
        model(batches[index])[0].backward()
        optimizer.step()
    seconds = time.perf_counter() - start
    examples = work.WORKERS * job.steps * job.batch_size
    work.report(rank, examples / seconds, rows[:8].ravel().tolist())


def on_kvtrain(job: SimpleNamespace, names: list[str]) -> None:
    import kvtrain
    import kvtrain.torch as kvt

    with kvtrain.create("dist_sync") as kv:
        rule = kvtrain.optim.RowAdagrad(lr=work.LR, eps=EPS)
        tables = kvt.EmbeddingBagCollection(kv, dict.fromkeys(names, job.dim), rule, init="zeros")
        model = Model(tables, job.tables * job.dim, lambda pooled: torch.cat([*pooled.values()], 1))
        inner = torch.optim.SGD(model.parameters(), work.LR)
        optimizer = kvt.DistributedOptimizer(inner, model, kv)

        batches = [
            (dict(zip(names, ids[:, :, None], strict=True)), labels)
            for ids, labels in zipf_batches(kv.rank, job)
        ]
        measure(kv.rank, job, model, batches, optimizer)


def on_torchrec(job: SimpleNamespace, names: list[str]) -> None:
    import gloo_exit
    import torch.distributed as dist
    import torchrec
    from torchrec.distributed import DistributedModelParallel, planner
    from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
    from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward

    dist.init_process_group("gloo")
    configs = [
        torchrec.EmbeddingBagConfig(
            job.rows, job.dim, name, feature_names=[name], weight_init_min=0.0, weight_init_max=0.0
        )
        for name in names
    ]
    tables = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    settings = {"lr": work.LR, "eps": EPS}
    apply_optimizer_in_backward(torchrec.optim.RowWiseAdagrad, tables.parameters(), settings)
    # Its output has the tables in the order of their shards.
    local = Model(tables, job.tables * job.dim, lambda pooled: pooled.regroup([pooled], [names])[0])
    constraint = planner.ParameterConstraints([job.sharding], compute_kernels=["fused"])
    sharders = [EmbeddingBagCollectionSharder()]
    plan = planner.EmbeddingShardingPlanner(
        planner.Topology(work.WORKERS, "cpu"),
        job.batch_size,
        constraints=dict.fromkeys(names, constraint),
    ).collective_plan(local, sharders, dist.group.WORLD)
    model = DistributedModelParallel(
        local, device=torch.device("cpu"), plan=plan, sharders=sharders
    )
    optimizer = torch.optim.SGD(local.top.parameters(), work.LR)

    lengths = torch.ones(job.tables * job.batch_size, dtype=torch.int32)
    batches = [
        (torchrec.KeyedJaggedTensor.from_lengths_sync(names, ids.ravel(), lengths), labels)
        for ids, labels in zipf_batches(dist.get_rank(), job)
    ]
    measure(dist.get_rank(), job, model, batches, optimizer)
    gloo_exit.leave()


def main() -> None:
    job = work.settings()
    run = on_torchrec if hasattr(job, "sharding") else on_kvtrain
    run(job, [f"table{index}" for index in range(job.tables)])


if __name__ == "__main__":
    main()
