"""Fits a line with the bare store and NumPy. Each worker has points of its own.

python least_squares.py
kvtrain launch -n 2 -s 2 -- python least_squares.py
"""

import numpy as np

import kvtrain

with kvtrain.create() as kv:
    x = np.random.default_rng(kv.rank).uniform(-1, 1, 100)
    y = 3 * x - 1

    kv.set_optimizer(kvtrain.optim.SGD(lr=0.2, momentum=0.5))
    line = kv.broadcast("line", np.zeros(2))
    for _ in range(100):
        error = line[0] * x + line[1] - y
        gradient = np.array([np.mean(error * x), np.mean(error)])
        kv.pushpull("line", gradient, out=line, weight=len(x))

    if kv.rank == 0:
        print(f"slope {line[0]:.2f}, intercept {line[1]:.2f}")
