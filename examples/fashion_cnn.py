"""Trains a CNN with the Trainer, which runs a DistributedOptimizer.

kvtrain launch -n 2 -s 2 --job-dir run -- python fashion_cnn.py --compression 2bit-auto
"""

import fashion_mnist
import torch

import kvtrain
import kvtrain.torch as kvt

flags = fashion_mnist.flags()
kv = kvtrain.create()
torch.manual_seed(flags.seed + kv.rank)

model = fashion_mnist.network()
optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)
trainer = kvt.Trainer(
    model,
    optimizer,
    torch.nn.CrossEntropyLoss(),
    kv=kv,
    scheduler=torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, flags.epochs),
    seed=flags.seed,
    compression=flags.compression,
)
trainer.fit(
    fashion_mnist.load(flags.data, "train", flags.examples),
    fashion_mnist.load(flags.data, "t10k", flags.examples),
    epochs=flags.epochs,
    batch_size=64,
)
