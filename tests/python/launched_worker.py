"""A NumPy worker for any launcher. It prints its rank, its peers' hosts and a hash of its result.

The cluster tests run it too.
"""

import hashlib
import os
import socket

import numpy as np

import kvtrain


def train(kv, steps=30):
    kv.set_optimizer(kvtrain.optim.Adam(lr=0.01))
    kv.set_gradient_compression("2bit-auto")
    generator = np.random.default_rng(kv.rank)
    w = kv.broadcast("w", generator.standard_normal(200_000, np.float32))
    table = kv.table("t", 4)
    for _ in range(steps):
        kv.pushpull("w", w + generator.standard_normal(w.shape, np.float32), out=w, weight=1)
        ids = generator.integers(100, size=20)
        table.push(ids, table.pull(ids) + 1, weight=1)
    kv.barrier()
    return hashlib.sha256(w.tobytes() + table.pull(np.arange(100)).tobytes()).hexdigest()


if __name__ == "__main__":
    with kvtrain.create() as kv:
        hosts = ",".join(kv.all_gather(socket.gethostname()))
        os.write(1, f"result {kv.rank}/{kv.num_workers} {hosts} {train(kv)}\n".encode())
