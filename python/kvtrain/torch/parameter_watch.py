"""Notices what a script does to a parameter between steps."""

from collections.abc import Sequence

import torch

from kvtrain.torch.checksums import (
    MODULUS,
    Checksum,
    checksums,
    in_memory_order,
    known,
    start_checksums,
)
from kvtrain.torch.slots import Slot

# A step reads about this many values of a sparse parameter, on average, to look for changes.
_VALUES_PER_STEP = 1 << 20


class ParameterWatch:
    """Torch's counter misses changes through `.data`. With `reads_values`, they are seen too."""

    def __init__(self, slot: Slot, reads_values: bool) -> None:
        self._slot = slot
        self._reads_values = reads_values
        self._steps = 0
        self._checksum = known(0)
        self.reset()

    def reset(self, checksum: Checksum | None = None) -> None:
        """Makes the present values the baseline. Their checksum is taken unless it is given."""
        self._note_arrival()
        if self._reads_values:
            self._checksum = checksum or start_checksums_of([self._slot])[self._slot]

    def write_rows(self, ids: torch.Tensor, rows: torch.Tensor) -> None:
        """Changes rows as a step does, without reading the others."""
        values = self._slot.parameter.data
        new, old = checksums([rows, values[ids]])
        self._checksum = known((new - old + self._checksum()) % MODULUS)
        values.index_copy_(0, ids, rows)
        torch.autograd.graph.increment_version(self._slot.parameter)
        self._note_arrival()

    def take_renormed_rows(self) -> torch.Tensor:
        """The ids of the rows that max_norm has shortened, if nothing else has changed."""
        values, before = self._slot.parameter.detach(), self._before
        nothing = torch.empty(0, dtype=torch.int64, device=values.device)
        if before is None or self._slot.max_norm is None or self._stamp == self._current_stamp():
            return nothing
        ids = (values != before).any(dim=1).nonzero()[:, 0]
        expected = before[ids]
        torch.embedding_renorm_(expected, torch.arange(len(ids)).to(ids), *self._slot.max_norm)
        # A second lookup of a row may shorten it by one more rounding.
        if not torch.allclose(expected, values[ids], 4 * torch.finfo(values.dtype).eps, 0):
            return nothing
        self.reset()
        return ids

    def is_due(self, at_step: bool) -> bool:
        """Whether to read the values now. Call it once for each step."""
        if not at_step or self._stamp != self._current_stamp():
            return True
        self._steps += 1
        return self._steps <= 2 or self._steps % self._period() == 0

    def is_changed(self, present: Checksum | None = None, at_step: bool = False) -> bool:
        """Without the `present` checksum, only torch's counter is asked."""
        if self._stamp != self._current_stamp():
            return True
        if present is None or self.has_baseline(present):
            return False
        if at_step and self._period() > 1 and self._steps > 2:
            raise RuntimeError(
                f"{self._slot.key!r} was changed through .data some steps ago, which the servers "
                "have not followed; change a large sparse parameter under torch.no_grad() instead"
            )
        return True

    def has_baseline(self, present: Checksum) -> bool:
        return present() == self._checksum()

    def _period(self) -> int:
        return 1 + self._slot.parameter.numel() // _VALUES_PER_STEP if self._slot.sparse else 1

    def _current_stamp(self) -> tuple[int, int]:
        return self._slot.parameter._version, self._slot.parameter.data_ptr()

    def _note_arrival(self) -> None:
        self._stamp = self._current_stamp()
        self._before = self._slot.parameter.detach().clone() if self._slot.max_norm else None


def start_checksums_of(slots: Sequence[Slot]) -> dict[Slot, Checksum]:
    arrays = [in_memory_order(slot.parameter) for slot in slots]
    return dict(zip(slots, start_checksums(arrays), strict=True))


def digest_of(changed: Sequence[Slot]) -> int:
    """A checksum of changed parameters, for workers to compare. A double holds it exactly."""
    return sum(1 + each for each in checksums(slot.parameter for slot in changed)) % 2**52


def differing_changes(changed: Sequence[Slot]) -> RuntimeError:
    return RuntimeError(
        "the workers have changed their parameters in different ways since the last step (this "
        f"one changed {[slot.key for slot in changed]}); make the same change on every worker"
    )
