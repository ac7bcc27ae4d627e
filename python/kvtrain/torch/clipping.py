"""Limits the norm of a step's gradient, as `clip_grad_norm_` does."""

import math
from collections.abc import Iterable, Sequence

import torch

from kvtrain.arguments import real_number
from kvtrain.torch.contribution import Contribution


class Clipper:
    def __init__(self, max_norm: float) -> None:
        self._max_norm = real_number("max_grad_norm", max_norm)
        if self._max_norm == 0:
            raise ValueError("max_grad_norm must be above 0; None leaves gradients as they are")
        # Of the last step's gradient, before it was clipped.
        self.norm: float | None = None

    def clip(
        self, gradients: Sequence[torch.Tensor] = (), contributions: Iterable[Contribution] = ()
    ) -> float:
        """Scales `gradients` and the means of `contributions` as one, and returns the factor."""
        contributions = list(contributions)
        measured = [each.measure() for each in contributions]
        squares = [_norm(each) ** 2 for each in gradients] + [each.wait() for each in measured]
        self.norm = math.sqrt(sum(squares))
        factor = 1.0 if math.isnan(self.norm) else min(1.0, self._max_norm / (self.norm + 1e-6))
        for gradient in gradients if factor < 1 else []:
            gradient.mul_(factor)
        for contribution in contributions:
            contribution.scale *= factor
        return factor


def _norm(gradient: torch.Tensor) -> float:
    values = gradient.coalesce().values() if gradient.is_sparse else gradient
    wide = torch.promote_types(values.dtype, torch.float32)
    return float(torch.linalg.vector_norm(values, dtype=wide))
