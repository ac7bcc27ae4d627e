"""Dense rounds as all-reduces, each followed by its SGD step. The keys lie in flat buckets."""

import gloo_exit
import torch
import torch.distributed as dist
import work

job = work.settings()
dist.init_process_group("gloo")
rank = dist.get_rank()
gradient = torch.from_numpy(work.gradient(rank, job.values)).repeat(job.keys)
sums, values = gradient.clone(), torch.zeros_like(gradient)
buckets = list(zip(sums.chunk(job.buckets), values.chunk(job.buckets), strict=True))


def restore_gradient() -> None:
    """An all-reduce overwrites it, but in training the next one would come for free."""
    sums.copy_(gradient)
    if job.keys > 1:
        dist.barrier()


def one_round(_: int) -> None:
    pending = [dist.all_reduce(total, async_op=True) for total, _ in buckets]
    for future, (total, part) in zip(pending, buckets, strict=True):
        future.wait()
        part.add_(total, alpha=-work.LR)


took = work.median_ms(job.rounds, one_round, restore_gradient)
work.report(rank, took, work.sample(values[-job.values :].numpy()))
gloo_exit.leave()
