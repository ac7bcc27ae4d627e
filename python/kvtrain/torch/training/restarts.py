"""Lets a `Trainer` go on from its checkpoint when torchrun has restarted the script."""

import os
from pathlib import Path

from kvtrain.store import KVStore


def interrupted_run(kv: KVStore, job_dir: str | os.PathLike[str] | None) -> str | None:
    """The folder to resume in, if this run had begun before the restart. All workers call it."""
    if kv._begun_runs is None:
        return None
    folder = str(Path(job_dir)) if job_dir else None
    found = kv._begun_runs.to_resume(folder) if kv.rank == 0 else None
    leaders: str | None = kv.all_gather(found, tag="kvtrain/interrupted")[0]
    return leaders


def note_begun_run(kv: KVStore, folder: Path) -> None:
    if kv._begun_runs is not None and kv.rank == 0:
        kv._begun_runs.add(str(folder))
