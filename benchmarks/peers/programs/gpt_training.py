"""Trains the GPT of examples/gpt.py through kvtrain or DDP, and reports its losses and traffic.

The model is copied now and then, and the copies are validated after the training, so that
validation neither takes time from it nor gives time to the network.
"""

import copy
import itertools
import time

import gpt_systems
import torch
import work
from gpt_systems import gpt, validation_loss

POINTS = 6

job = work.settings()
torch.manual_seed(job.seed)
network = gpt.GPT()
train, valid = gpt.sequences()
system = gpt_systems.start(job, network)
scheduler = gpt.schedule(system.optimizer, job.steps)
batches = gpt.batches(train, system.rank, system.workers, job.seed)
marks = [job.steps * (n + 1) // POINTS for n in range(POINTS)]
system.gather(None)
first, start, points = system.traffic(), time.perf_counter(), []
for step, batch in enumerate(itertools.islice(batches, job.steps), 1):
    system.optimizer.zero_grad()
    system.model(batch).backward()
    system.step()
    scheduler.step()
    if step == job.steps:
        system.finish()
    if step in marks:
        traffic = [now - before for now, before in zip(system.traffic(), first, strict=True)]
        points.append((step, time.perf_counter() - start, traffic, copy.deepcopy(network)))

# Each worker validates its own copies, on its share of the text.
share = valid[system.rank :: system.workers]
own = [
    {"seconds": seconds, "traffic": traffic, "loss": validation_loss(model, share)}
    for _, seconds, traffic, model in points
]
checksum = sum(parameter.double().sum().item() for parameter in network.parameters())
curves, firsts, checksums = zip(*system.gather([own, first, checksum]), strict=True)
if len(set(checksums)) > 1:
    raise SystemExit("the workers have ended with different models")
curve = [
    {
        "step": step,
        "loss": sum(each["loss"] for each in workers) / len(workers),
        "seconds": max(each["seconds"] for each in workers),
        "sent": max(each["traffic"][0] for each in workers),
        "received": max(each["traffic"][1] for each in workers),
    }
    for step, *workers in zip(marks, *curves, strict=True)
]
work.report(
    system.rank,
    curve[-1]["seconds"],
    [curve[-1]["loss"]],
    curve=curve,
    whole=gpt_systems.bytes_of(network),
    first_bytes=max(map(max, firsts)),
)
system.close()
