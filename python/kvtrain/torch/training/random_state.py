"""The global random generators of Python, NumPy and torch."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch


def state() -> dict[str, Any]:
    """For a checkpoint."""
    kind, key, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": (kind, np.asarray(key).tolist(), *rest),
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state() if torch.cuda.is_initialized() else None,
    }


def restore(saved: dict[str, Any]) -> None:
    _set_cpu_state((saved["python"], saved["numpy"], saved["torch"]))
    if saved["cuda"] is not None and torch.cuda.is_initialized():
        torch.cuda.set_rng_state(saved["cuda"])


def seed_all(seed: int) -> None:
    """Seeds those of the CPU, with a number of 32 bits."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


@contextlib.contextmanager
def preserved() -> Iterator[None]:
    """Undoes whatever is drawn from the CPU's generators within it."""
    outer = _cpu_state()
    try:
        yield
    finally:
        _set_cpu_state(outer)


class PrivateState:
    """A state of the CPU's generators that is apart from the script's own."""

    def __init__(self, seed: int) -> None:
        with preserved():
            seed_all(seed)
            self._state = _cpu_state()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        with preserved():
            _set_cpu_state(self._state)
            yield
            self._state = _cpu_state()


def _cpu_state() -> tuple[Any, Any, torch.Tensor]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()


def _set_cpu_state(state: tuple[Any, Any, torch.Tensor]) -> None:
    random.setstate(state[0])
    np.random.set_state(state[1])
    torch.set_rng_state(state[2])
