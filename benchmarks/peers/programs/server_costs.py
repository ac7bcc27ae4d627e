"""Runs rounds on kvtrain, and reports each server's CPU time and bytes for one."""

import json
import subprocess
import time
from pathlib import Path

import numpy as np
import work
from kvtrain_rounds import dense_round, table_round

import kvtrain

# A server's counters reach the scheduler with a report and then a heartbeat, a second each.
REPORT_SECONDS = 2.2


def counters(kv: kvtrain.KVStore, command: str) -> np.ndarray:
    """A row of milliseconds and bytes for each server. Only worker 0 reads them."""
    kv.barrier()
    rows = []
    if kv.rank == 0:
        time.sleep(REPORT_SECONDS)
        for node in json.loads(subprocess.check_output([command, "status", "--json"]))["nodes"]:
            if node["role"] == "server":
                threads = Path(f"/proc/{node['pid']}/task").glob("*/schedstat")
                nanoseconds = sum(int(thread.read_text().split()[0]) for thread in threads)
                rows.append((nanoseconds / 1e6, node["bytes_sent"] + node["bytes_received"]))
    kv.barrier()
    return np.array(rows).reshape(-1, 2)


job = work.settings()
with kvtrain.create("dist_sync") as kv:
    one_round, _ = table_round(kv, job) if hasattr(job, "rows") else dense_round(kv, job.sizes)
    for index in range(work.WARM_UP):
        one_round(index)
    before = counters(kv, job.command)
    for index in range(job.rounds):
        one_round(work.WARM_UP + index)
    cpu_ms, traffic = ((counters(kv, job.command) - before) / job.rounds).T
    work.report(kv.rank, 0, [], cpu_ms=cpu_ms.tolist(), bytes=traffic.tolist())
