"""Both workers' rows as one batch, in one process that has every core: PyTorch's or FBGEMM's."""

import os
from collections.abc import Callable

import numpy as np
import torch
import work

job = work.settings()
torch.set_num_threads(len(os.sched_getaffinity(0)))
ranks = range(work.WORKERS)
ids = torch.from_numpy(np.hstack([work.row_ids(rank, job) for rank in ranks]))
gradient = torch.from_numpy(np.vstack([work.gradient(rank, job.ids, job.dim) for rank in ranks]))

Contender = tuple[Callable[[int], object], torch.Tensor]


def pytorch() -> Contender:
    table = torch.nn.Embedding(job.rows, job.dim, sparse=True)
    optimizer = torch.optim.Adagrad(table.parameters(), lr=work.LR)

    def one_round(index: int) -> None:
        optimizer.zero_grad()
        table(ids[index]).backward(gradient)
        optimizer.step()

    return one_round, table.weight.detach()


def fbgemm() -> Contender:
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as bags

    table = bags.SplitTableBatchedEmbeddingBagsCodegen(
        [(job.rows, job.dim, bags.EmbeddingLocation.HOST, bags.ComputeDevice.CPU)],
        optimizer=bags.OptimType.EXACT_ADAGRAD,
        learning_rate=work.LR,
        eps=1e-10,
    )
    offsets = torch.arange(len(gradient) + 1)
    weights = table.split_embedding_weights()[0]
    return lambda index: table(ids[index], offsets).backward(gradient), weights


one_round, weights = fbgemm() if job.fbgemm else pytorch()
weights.zero_()
took = work.median_ms(job.rounds, one_round)
work.report_rows(0, job, took, weights[work.checked_ids(job)].numpy())
