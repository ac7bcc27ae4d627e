"""The seconds that a GPT of 430,000 parameters trains to reach a validation loss."""

import itertools
import time

import gpt_systems
import torch
import work
from gpt_systems import gpt, validation_loss

WIDTH, BATCH = 128, 8
WARM_UP_STEPS, MAX_STEPS = 40, 2000
STEPS_BETWEEN_TESTS = 16
TEST_SEQUENCES = 256

job = work.settings()
torch.manual_seed(job.seed)
network = gpt.GPT(WIDTH)
train, valid = gpt.sequences()
system = gpt_systems.start(job, network)
scheduler = torch.optim.lr_scheduler.LinearLR(system.optimizer, 1 / WARM_UP_STEPS, 1, WARM_UP_STEPS)
batches = gpt.batches(train, system.rank, system.workers, job.seed, BATCH)
share = valid[:: len(valid) // TEST_SEQUENCES][system.rank :: system.workers]

system.gather(None)
seconds = 0.0
for step, batch in enumerate(itertools.islice(batches, MAX_STEPS), 1):
    start = time.perf_counter()
    system.optimizer.zero_grad()
    system.model(batch).backward()
    system.step()
    scheduler.step()
    # The clock runs until the slower worker has come as far.
    tests = step % STEPS_BETWEEN_TESTS == 0 and system.gather(None)
    seconds += time.perf_counter() - start
    if tests:
        loss = sum(system.gather(validation_loss(network, share))) / system.workers
        if loss <= job.loss:
            break
else:
    raise SystemExit(f"it did not reach a loss of {job.loss} in {MAX_STEPS} steps")
work.report(system.rank, seconds, [loss], steps=step)
system.close()
