"""Times kvtrain.ops against SciPy and PyTorch on one thread, and prints a Markdown table."""

import functools
import time
import timeit
from collections.abc import Callable

import numpy as np
import scipy.sparse
import torch

from kvtrain import ops

BAGS, IDS_PER_BAG, ROWS = 4096, 40, 100_000


def milliseconds(call: Callable[[], object]) -> str:
    best = min(timeit.repeat(call, timer=time.thread_time, number=1, repeat=15))
    return f"{best * 1000:.1f}"


def compare(width: int) -> None:
    random = np.random.default_rng(0)
    ids = random.integers(ROWS, size=(BAGS, IDS_PER_BAG))
    offsets = np.arange(BAGS + 1) * IDS_PER_BAG
    matrix = scipy.sparse.csr_array((np.ones(ids.size, "f"), ids.ravel(), offsets), (BAGS, ROWS))
    table, gradient = random.random((ROWS, width), "f"), random.random((BAGS, width), "f")

    weight = torch.from_numpy(table).requires_grad_()
    torch_bags = functools.partial(
        torch.nn.functional.embedding_bag, torch.from_numpy(ids), mode="sum", sparse=True
    )
    pooled = torch_bags(weight)

    def torch_backward() -> torch.Tensor:
        (rows,) = torch.autograd.grad(pooled, weight, torch.from_numpy(gradient), retain_graph=True)
        return rows.coalesce()

    cases = {
        "`dot`, against SciPy": (lambda: ops.dot(matrix, table), lambda: matrix @ table),
        "`dot` with `transpose_a`, against SciPy": (
            lambda: ops.dot(matrix, gradient, transpose_a=True),
            lambda: matrix.T @ gradient,
        ),
        "`embedding_bag`, against PyTorch": (
            lambda: ops.embedding_bag(ids, table, mode="sum"),
            lambda: torch_bags(weight.detach()),
        ),
        "`embedding_bag_backward`, against PyTorch's sparse gradient, coalesced": (
            lambda: ops.embedding_bag_backward(gradient, ids, mode="sum"),
            torch_backward,
        ),
    }
    for name, (own, other) in cases.items():
        print(f"| {name} | {width} | {milliseconds(own)} | {milliseconds(other)} |")


if __name__ == "__main__":
    torch.set_num_threads(1)
    print("| call | width | kvtrain, ms | other, ms |\n| --- | --- | --- | --- |")
    compare(16)
    compare(128)
