"""Fills a table, and measures the peak resident memory of both ways to export it.

kvtrain launch -n 1 -s 2 -- python benchmarks/export_memory.py NEW_FOLDER [--gigabytes N]
"""

import argparse
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch

import kvtrain
import kvtrain.torch as kvt

DIM = 64
BATCH = 50_000
# A child's peak starts at its parent's size, so a small process starts the command.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def own_megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 977


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gigabytes", type=float, default=5, help="of the table's ids and rows")
    parser.add_argument("--export-dtype", default="fp32")
    flags = parser.parse_args()

    kv = kvtrain.create("dist_sync")
    model = kvt.EmbeddingBag(kv, "rows", DIM)
    random = np.random.default_rng(0)
    rows = random.normal(size=(BATCH, DIM)).astype(np.float32)
    for _ in range(int(np.ceil(flags.gigabytes * 1e9 / (BATCH * (8 + 4 * DIM))))):
        model.table.assign(random.integers(2**63, size=BATCH), rows)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    trainer = kvt.Trainer(
        model, optimizer, torch.nn.MSELoss(), kv, flags.folder, export_dtype=flags.export_dtype
    )

    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = own_megabytes("VmRSS"), time.perf_counter()
    one_batch = torch.utils.data.TensorDataset(torch.arange(4).view(4, 1), torch.ones(4, DIM))
    trainer.fit(one_batch, epochs=1)
    out = flags.folder / "model.safetensors"
    print(
        f"Trainer: a step, a save and {out.stat().st_size / 1e9:.2f} GB of model in "
        f"{time.perf_counter() - start:.0f} s; its worker grew by "
        f"{own_megabytes('VmHWM') - before:.0f} MB"
    )

    out.unlink()
    command = [sys.executable, "-m", "kvtrain", "checkpoint", "export", str(flags.folder)]
    command += ["--out", str(out), "--export-dtype", flags.export_dtype]
    start = time.perf_counter()
    peak = int(subprocess.check_output([sys.executable, "-c", MEASURE, *command]).split()[-1])
    print(f"checkpoint export: {time.perf_counter() - start:.0f} s, at most {peak / 977:.0f} MB")


if __name__ == "__main__":
    main()
