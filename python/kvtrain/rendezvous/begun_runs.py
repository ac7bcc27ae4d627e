"""Remembers across torchrun's restarts in which folders a `Trainer` has begun to train.

Only those hold checkpoints of this launch. Any other folder's are an earlier run's.
"""

import json
import re

from kvtrain.rendezvous.launcher_store import LauncherStore

_KEY = "begun runs"
# Anyone may write to the store, so it is trusted with no other path.
_DEFAULT_FOLDER = re.compile(r"runs/[\d-]+")

# The folders of this process's own runs, which no restart has interrupted.
_own: set[str] = set()


class BegunRuns:
    """Rank 0's is the one that counts. With `is_lost`, a restart has replaced the store."""

    def __init__(self, store: LauncherStore, is_lost: bool) -> None:
        self._store = store
        self._is_lost = is_lost
        self._added: set[str] = set()

    def to_resume(self, folder: str | None) -> str | None:
        """`folder`, if a restart has interrupted a run there. For None, such a default folder."""
        begun = [each for each in self._read() if each not in _own]
        if folder is None:
            found = next(filter(_DEFAULT_FOLDER.fullmatch, begun), None)
        else:
            found = folder if folder in begun or (self._is_lost and folder not in _own) else None
        if found:
            _own.add(found)
        return found

    def add(self, folder: str) -> None:
        if folder not in self._added:
            self._store.set(_KEY, json.dumps([*dict.fromkeys([*self._read(), folder])]).encode())
        self._added.add(folder)
        _own.add(folder)

    def _read(self) -> list[str]:
        return list(json.loads(self._store.get(_KEY) or "[]"))
