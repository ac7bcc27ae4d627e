"""Notices what a script does to a parameter between steps."""

from collections.abc import Sequence

import torch

from kvtrain.torch.fingerprint import checksum
from kvtrain.torch.slots import Slot

# A step reads about this many values of a sparse parameter, on average, to look for changes.
_VALUES_PER_STEP = 1 << 20


class ParameterWatch:
    """Torch's counter misses changes through `.data`. With `reads_values`, they are seen too."""

    def __init__(self, slot: Slot, reads_values: bool) -> None:
        self._slot = slot
        self._reads_values = reads_values
        self._steps = 0
        self._checksum = 0
        self.reset()

    def reset(self) -> bool:
        """Makes the present values the baseline. Returns whether their checksum is unchanged."""
        self._note_arrival()
        before = self._checksum
        self._checksum = checksum(self._slot.parameter) if self._reads_values else 0
        return self._matches(before)

    def write_rows(self, ids: torch.Tensor, rows: torch.Tensor) -> None:
        """Changes rows as a step does, without reading the others."""
        values = self._slot.parameter.data
        self._checksum += checksum(rows) - checksum(values[ids])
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

    def is_changed(self, at_step: bool = False) -> bool:
        if self._stamp != self._current_stamp():
            return True
        if not self._reads_values:
            return False
        parameter = self._slot.parameter
        period = 1 + parameter.numel() // _VALUES_PER_STEP if self._slot.sparse and at_step else 1
        self._steps += at_step
        if self._steps % period and self._steps > 2:
            return False
        if self._matches(checksum(parameter)):
            return False
        if period > 1 and self._steps > 2:
            raise RuntimeError(
                f"{self._slot.key!r} was changed through .data some steps ago, which the servers "
                "have not followed; change a large sparse parameter under torch.no_grad() instead"
            )
        return True

    def _matches(self, other: int) -> bool:
        return (other - self._checksum) % (1 << 8 * self._slot.parameter.element_size()) == 0

    def _current_stamp(self) -> tuple[int, int]:
        return self._slot.parameter._version, self._slot.parameter.data_ptr()

    def _note_arrival(self) -> None:
        self._stamp = self._current_stamp()
        self._before = self._slot.parameter.detach().clone() if self._slot.max_norm else None


def digest_of(changed: Sequence[Slot]) -> int:
    """A checksum of changed parameters, for workers to compare. A double holds it exactly."""
    return sum(1 + checksum(slot.parameter) for slot in changed) % 2**52


def differing_changes(changed: Sequence[Slot]) -> RuntimeError:
    return RuntimeError(
        "the workers have changed their parameters in different ways since the last step (this "
        f"one changed {[slot.key for slot in changed]}); make the same change on every worker"
    )
