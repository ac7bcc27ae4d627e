"""kvtrain's built-in models under DistributedDataParallel, with the same optimizers."""

import sys
import time
from pathlib import Path

import datasets
import gloo_exit
import torch
import torch.distributed as dist
import work
from torch import nn

sys.path.append(str(Path(__file__).parents[2]))
import torch_peers

UNTIMED_STEPS = 5


def score(network: nn.Module, examples: datasets.Examples) -> float:
    """The accuracy or, for one output, the AUC."""
    *inputs, labels = examples
    with torch.no_grad():
        batches = zip(*(each.split(250) for each in inputs), strict=True)
        outputs = torch.cat([network.eval()(*batch) for batch in batches])
    if outputs.dim() == 2:
        return float((outputs.argmax(1) == labels).float().mean())
    ranked = labels[outputs.argsort()].double()
    return float(((1 - ranked).cumsum(0) * ranked).sum() / ranked.sum() / (1 - ranked).sum())


def main() -> None:
    job = work.settings()
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    torch.manual_seed(0)
    sparse = job.model == "deepfm"
    if sparse:
        train, valid = datasets.clicks(job.train, job.valid)
        rows = int(max(train[0].max(), valid[0].max())) + 1
        network: nn.Module = torch_peers.DeepFm(rows, train[0].shape[1], datasets.NUMBERS)
        optimizer: torch.optim.Optimizer = torch.optim.Adagrad(network.parameters(), 0.02, eps=1e-4)
    else:
        train, valid = datasets.fashion("train"), datasets.fashion("t10k")
        network = getattr(torch_peers, job.model)().to(memory_format=torch.channels_last)
        optimizer = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9, fused=True)
    loss_of = nn.BCEWithLogitsLoss() if sparse else nn.CrossEntropyLoss()
    model = nn.parallel.DistributedDataParallel(
        network, gradient_as_bucket_view=True, broadcast_buffers=False
    )
    batches = [
        batch
        for epoch in range(job.epochs)
        for batch in datasets.shuffled_batches(train, rank, work.WORKERS, job.batch_size, epoch)
    ]
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, len(batches))
    for step, (*inputs, labels) in enumerate(batches):
        if step == UNTIMED_STEPS:
            start = time.perf_counter()
        optimizer.zero_grad()
        loss_of(model(*inputs), labels).backward()
        optimizer.step()
        if not sparse:
            schedule.step()
    seconds = time.perf_counter() - start
    examples = work.WORKERS * sum(len(batch[0]) for batch in batches[UNTIMED_STEPS:])
    if rank == 0:
        work.report(rank, examples / seconds, [score(network, valid)])
    gloo_exit.leave()


if __name__ == "__main__":
    main()
