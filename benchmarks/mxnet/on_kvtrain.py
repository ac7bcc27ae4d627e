"""A worker that makes every case's pushes, and saves what it pulls in the given folder."""

import sys

import numpy as np
import pushes

import kvtrain

with kvtrain.create("dist_sync") as kv:
    for case in pushes.CASES:
        for key, shape in case.shapes.items():
            kv.init(key, pushes.first_value(shape), row_sparse=case.row_sparse)
            if case.lr:
                kv.set_optimizer(kvtrain.optim.SGD(lr=case.lr), keys=[key])
            if case.threshold:
                kv.set_gradient_compression(
                    {"type": "2bit", "threshold": case.threshold}, keys=[key]
                )
            pulled = []
            for step in range(pushes.ROUNDS):
                if case.row_sparse:
                    kv.push(key, kvtrain.RowSparse(*pushes.some_rows(shape, kv.rank, step)))
                    pulled.append(kv.row_sparse_pull(key, row_ids=np.arange(shape[0])).rows)
                else:
                    kv.push(key, pushes.gradient(shape, kv.rank, step))
                    pulled.append(kv.pull(key))
            np.save(f"{sys.argv[1]}/kvtrain {key} {kv.rank}.npy", pulled)
