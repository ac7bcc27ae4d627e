"""Dense or row-sparse rounds on MXNet's dist_sync, with the optimizer on its server."""

# In a server or the scheduler, this import runs that role to its end.
import mxnet as mx
import numpy as np
import work

job = work.settings()
kv = mx.kv.create("dist_sync")


def dense() -> None:
    if job.compressed:
        kv.set_gradient_compression({"type": "2bit", "threshold": 0.5})
    kv.set_optimizer(mx.optimizer.SGD(learning_rate=work.LR))
    keys = list(range(job.keys))
    first = mx.nd.array(work.gradient(kv.rank, job.values))
    gradients = [first.copy() for _ in keys]
    values = [mx.nd.zeros(job.values) for _ in keys]
    kv.init(keys, values)

    def restore_gradients() -> None:
        """A pull passes through the array that was last pushed."""
        for gradient in gradients:
            first.copyto(gradient)
        mx.nd.waitall()
        if job.keys > 1:
            kv._barrier()

    def one_round(_: int) -> None:
        if job.fused:
            kv.pushpull(keys, gradients, out=values)
        else:
            kv.push(keys, gradients)
            kv.pull(keys, out=values)
        mx.nd.waitall()

    took = work.median_ms(job.rounds, one_round, restore_gradients)
    work.report(kv.rank, took, work.sample(values[-1].asnumpy()))


def sparse() -> None:
    """It needs its ids sorted, and gets them so ahead of time. Rows start at 1, to be stored."""
    shape = (job.rows, job.dim)
    kv.set_optimizer(mx.optimizer.AdaGrad(learning_rate=work.LR, eps=1e-20))
    kv.init(0, mx.nd.ones(shape).tostype("row_sparse"))
    gradient = work.gradient(kv.rank, job.ids, job.dim)
    pushes = [
        mx.nd.sparse.row_sparse_array((gradient[np.argsort(ids)], np.sort(ids)), shape=shape)
        for ids in work.row_ids(kv.rank, job)
    ]
    wanted = [push.indices for push in pushes]
    rows = mx.nd.sparse.zeros("row_sparse", shape)

    def one_round(index: int) -> None:
        kv.row_sparse_pull(0, out=rows, row_ids=wanted[index])
        kv.push(0, pushes[index])
        mx.nd.waitall()

    took = work.median_ms(job.rounds, one_round)
    kv.row_sparse_pull(0, out=rows, row_ids=mx.nd.array(work.checked_ids(job), dtype="int64"))
    work.report_rows(kv.rank, job, took, rows.data.asnumpy() - 1)


sparse() if hasattr(job, "rows") else dense()
