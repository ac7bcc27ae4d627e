"""The seconds that a PyTorch MLP of 10 million parameters trains to reach an accuracy."""

import os
import time

import datasets
import gloo_exit
import torch
import torch.distributed as dist
import work
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook

import kvtrain
import kvtrain.torch as kvt

WIDTH = 2816
STEPS_BETWEEN_TESTS = 10
TEST_EXAMPLES = 1000

job = work.settings()
torch.manual_seed(job.seed)
layers = (
    nn.Linear(784, WIDTH),
    nn.ReLU(),
    nn.Linear(WIDTH, WIDTH),
    nn.ReLU(),
    nn.Linear(WIDTH, 10),
)
model = network = nn.Sequential(nn.Flatten(), *layers)
optimizer = torch.optim.SGD(network.parameters(), lr=0.03, momentum=0.9, fused=True)

if job.through == "kvtrain":
    kv = kvtrain.create("dist_sync")
    rank, close = kv.rank, kv.close
    optimizer = kvt.DistributedOptimizer(optimizer, network, kv, compression="2bit-auto")
    kv.init("right", torch.zeros(1), reduction=True)

    def add_up(count: torch.Tensor) -> None:
        kv.pushpull("right", count)
else:
    dist.init_process_group("gloo")
    rank, close, add_up = int(os.environ["RANK"]), gloo_exit.leave, dist.all_reduce
    # PowerSGD's hook waits for collectives, which Gloo can finish only with one bucket.
    bucket_mb = 100 if job.through == "powersgd" else 25
    model = nn.parallel.DistributedDataParallel(
        network, gradient_as_bucket_view=True, bucket_cap_mb=bucket_mb
    )
    if job.through == "fp16":
        model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    if job.through == "powersgd":
        state = powerSGD_hook.PowerSGDState(None, job.rank, start_powerSGD_iter=2)
        model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)

images, answers = (each[rank : TEST_EXAMPLES : work.WORKERS] for each in datasets.fashion("t10k"))
batches = datasets.shuffled_batches(datasets.fashion("train"), rank, work.WORKERS, 64, job.seed)
add_up(torch.zeros(1))
seconds = 0.0
for step, (inputs, labels) in enumerate(batches, 1):
    start = time.perf_counter()
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()
    seconds += time.perf_counter() - start
    if step % STEPS_BETWEEN_TESTS == 0:
        with torch.no_grad():
            right = (network(images).argmax(1) == answers).sum().float().view(1)
        add_up(right)
        if right >= job.accuracy * TEST_EXAMPLES:
            break
else:
    raise SystemExit(f"it did not reach an accuracy of {job.accuracy} in an epoch")
work.report(rank, seconds, [float(right) / TEST_EXAMPLES], steps=step)
close()
