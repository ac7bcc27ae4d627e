"""Limits the norm of a step's gradient, as `clip_grad_norm_` does."""

import math
from collections.abc import Iterable, Sequence

import torch

from kvtrain.arguments import real_number
from kvtrain.torch.contribution import Contribution
from kvtrain.torch.norms import squared_norm


class Clipper:
    def __init__(self, max_norm: float) -> None:
        self.max_norm = real_number("max_grad_norm", max_norm)
        if self.max_norm == 0:
            raise ValueError("max_grad_norm must be above 0; None leaves gradients as they are")
        # Of the last step's gradient, before it was clipped.
        self.norm: float | None = None

    def clip(
        self, gradients: Sequence[torch.Tensor] = (), contributions: Iterable[Contribution] = ()
    ) -> float:
        """Scales `gradients` and the means of `contributions` as one, and returns the factor."""
        contributions = list(contributions)
        measured = [each.measure() for each in contributions]
        squares = [squared_norm(gradients)] + [each.wait() for each in measured]
        self.norm = math.sqrt(sum(squares))
        factor = 1.0 if math.isnan(self.norm) else min(1.0, self.max_norm / (self.norm + 1e-6))
        if gradients and factor < 1:
            torch._foreach_mul_(list(gradients), factor)
        for contribution in contributions:
            contribution.scale *= factor
        return factor
