"""A table's rows as an exported file stores them."""

from typing import Any

import numpy as np
import numpy.typing as npt
import torch


class MappedRows:
    """Reads as a matrix of float32. It is never written to, so its copies share it."""

    def __init__(
        self,
        values: npt.NDArray[np.uint8],
        dtype: torch.dtype,
        dim: int,
        scales: npt.NDArray[np.uint8] | None,
    ) -> None:
        # Both stay bytes until they are gathered, since a file need not align them.
        self._values = torch.from_numpy(values).view(-1, dim * dtype.itemsize)
        self._scales = None if scales is None else torch.from_numpy(scales).view(-1, 4)
        self._dtype = dtype

    def __getitem__(self, index: torch.Tensor | slice) -> torch.Tensor:
        rows = _gathered(self._values, index, self._dtype).float()
        if self._scales is None:
            return rows
        return rows * _gathered(self._scales, index, torch.float32)

    def __deepcopy__(self, memo: Any) -> "MappedRows":
        return self


def _gathered(rows: torch.Tensor, index: torch.Tensor | slice, dtype: torch.dtype) -> torch.Tensor:
    return (rows[index].clone() if isinstance(index, slice) else rows[index]).view(dtype)
