"""An ordinary DistributedDataParallel script, whose gradients go through the store.

kvtrain launch -n 2 -s 2 -- python ddp_hook.py --compression 2bit-auto
"""

import fashion_mnist
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

import kvtrain
import kvtrain.torch as kvt

flags = fashion_mnist.flags()
dist.init_process_group("gloo")
torch.manual_seed(flags.seed + dist.get_rank())
model = torch.nn.parallel.DistributedDataParallel(fashion_mnist.network())

kv = kvtrain.create()
model.register_comm_hook(*kvt.comm_hook(kv, compression=flags.compression))

train_set = fashion_mnist.load(flags.data, "train", flags.examples)
sampler = DistributedSampler(train_set, seed=flags.seed)
optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, flags.epochs)
for epoch in range(flags.epochs):
    sampler.set_epoch(epoch)
    for images, labels in DataLoader(train_set, batch_size=64, sampler=sampler):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    scheduler.step()

if kv.rank == 0:
    test_set = fashion_mnist.load(flags.data, "t10k", flags.examples)
    network = model.module.eval()
    with torch.no_grad():
        right = sum((network(x).argmax(1) == y).sum() for x, y in DataLoader(test_set, 250))
    print(f"accuracy {right / len(test_set):.4f}, pushed {kv.stats().bytes_pushed} bytes")
dist.destroy_process_group()
