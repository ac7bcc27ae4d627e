"""Runs an MXNet job on loopback for each case. Its workers save their pulls in the given folder."""

import contextlib
import os
import socket
import subprocess
import sys

import numpy as np
import pushes

SERVERS = 2


def work(case: pushes.Case, folder: str) -> None:
    # Importing MXNet runs a server or the scheduler to its end, if that is this process's role.
    import mxnet as mx

    kv = mx.kv.create("dist_sync")
    if case.threshold:
        kv.set_gradient_compression({"type": "2bit", "threshold": case.threshold})
    if case.lr:
        kv.set_optimizer(mx.optimizer.SGD(learning_rate=case.lr))
    for key, shape in case.shapes.items():
        out = mx.nd.array(pushes.first_value(shape)).tostype(
            "row_sparse" if case.row_sparse else "default"
        )
        kv.init(key, out)
        pulled = []
        for step in range(pushes.ROUNDS):
            if case.row_sparse:
                ids, rows = pushes.some_rows(shape, kv.rank, step)
                kv.push(key, mx.nd.sparse.row_sparse_array((rows, ids), shape=shape))
                kv.row_sparse_pull(key, out=out, row_ids=mx.nd.arange(shape[0], dtype="int64"))
            else:
                kv.push(key, mx.nd.array(pushes.gradient(shape, kv.rank, step)))
                kv.pull(key, out=out)
            pulled.append(out.asnumpy())
        np.save(f"{folder}/mxnet {key} {kv.rank}.npy", pulled)


def run_job(case_index: int, folder: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    job = os.environ | {
        "DMLC_PS_ROOT_URI": "127.0.0.1",
        "DMLC_PS_ROOT_PORT": str(port),
        "DMLC_NODE_HOST": "127.0.0.1",
        "DMLC_NUM_WORKER": str(pushes.WORKERS),
        "DMLC_NUM_SERVER": str(SERVERS),
        # Unix sockets; over TCP its roles would listen on every interface.
        "DMLC_LOCAL": "1",
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, __file__, folder, str(case_index)]
    with contextlib.ExitStack() as stack:
        processes = []
        for role in ["worker"] * pushes.WORKERS + ["server"] * SERVERS + ["scheduler"]:
            processes.append(subprocess.Popen(command, env=job | {"DMLC_ROLE": role}))
            stack.callback(processes[-1].kill)
        if any(process.wait(timeout=120) != 0 for process in processes):
            sys.exit(f"MXNet failed on {pushes.CASES[case_index].name}")


if __name__ == "__main__":
    if len(sys.argv) > 2:
        work(pushes.CASES[int(sys.argv[2])], sys.argv[1])
    else:
        for index in range(len(pushes.CASES)):
            run_job(index, sys.argv[1])
