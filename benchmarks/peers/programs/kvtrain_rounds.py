"""Dense rounds, or a table's, on kvtrain."""

from collections.abc import Callable
from types import SimpleNamespace

import numpy as np
import work

import kvtrain


def dense_round(
    kv: kvtrain.KVStore, sizes: dict[str, int]
) -> tuple[Callable[[int], object], np.ndarray]:
    """Returns the round, and where it leaves the last key's values."""
    keys = list(sizes)
    first = work.gradient(kv.rank, max(sizes.values()))
    gradients = [first[:size].copy() for size in sizes.values()]
    values = [np.zeros_like(each) for each in gradients]
    kv.set_optimizer(kvtrain.optim.SGD(lr=work.LR))
    kv.init(keys, values)
    return lambda _: kv.pushpull(keys, gradients, out=values), values[-1]


def table_round(
    kv: kvtrain.KVStore, job: SimpleNamespace
) -> tuple[Callable[[int], object], kvtrain.Table]:
    """The table is full before the first round."""
    table = kv.table("rows", job.dim, optimizer=kvtrain.optim.Adagrad(lr=work.LR), init="zeros")
    for share in np.array_split(np.arange(job.rows), 32):
        own = share[kv.rank :: kv.num_workers]
        table.push(own, np.zeros((len(own), job.dim), np.float32))
    ids = work.row_ids(kv.rank, job)
    gradient = work.gradient(kv.rank, job.ids, job.dim)
    rows = np.empty_like(gradient)

    # A pull waits for the push before it, so each round's time includes one whole update.
    def one_round(index: int) -> None:
        table.pull(ids[index], out=rows)
        table.push(ids[index], gradient)

    return one_round, table


def main() -> None:
    job = work.settings()
    with kvtrain.create("dist_sync") as kv:
        if hasattr(job, "rows"):
            one_round, table = table_round(kv, job)
            took = work.median_ms(job.rounds, one_round)
            work.report_rows(kv.rank, job, took, table.pull(work.checked_ids(job)))
            return
        if job.compressed:
            kv.set_gradient_compression("2bit-auto")
        one_round, values = dense_round(kv, {str(key): job.values for key in range(job.keys)})
        work.report(kv.rank, work.median_ms(job.rounds, one_round), work.sample(values))


if __name__ == "__main__":
    main()
