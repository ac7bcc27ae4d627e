"""Validation figures that count every example once, on any number of workers."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from kvtrain import _core
from kvtrain.torch.batches import Batch
from kvtrain.torch.collectives import Collectives, Doubles

LossFunction = Callable[[Any, Any], torch.Tensor]


@torch.no_grad()
def evaluate(
    model: torch.nn.Module,
    loss_fn: LossFunction,
    batches: Iterable[Batch],
    collectives: Collectives,
) -> _core.Evaluation:
    """Every worker scores its own batches, and gets the figures for all of them."""
    examples, loss, labels, correct, unclassified = 0, 0.0, 0, 0, 0
    scored = [np.empty((0, 2))]
    for inputs, target, size in batches:
        output = model(*inputs)
        examples += size
        loss += size * float(loss_fn(output, target))
        classes = _as_classes(output, target, loss_fn)
        if classes is None:
            unclassified += size
            continue
        logits, truth = classes
        labels += len(truth)
        correct += int((logits.argmax(dim=1) == truth).sum())
        if logits.shape[1] == 2:
            scored.append(torch.stack([logits[:, 1] - logits[:, 0], truth], dim=1).numpy())

    totals = collectives.sum("valid", [examples, loss, labels, correct, unclassified])
    examples, loss, labels, correct, unclassified = totals.tolist()
    if unclassified or not labels:
        return _core.Evaluation(int(examples), loss / examples, None, None)
    pairs = b"".join(collectives.gather_bytes(np.concatenate(scored).tobytes()))
    auc = area_under_curve(*np.frombuffer(pairs).reshape(-1, 2).T)
    return _core.Evaluation(int(examples), loss / examples, correct / labels, auc)


def area_under_curve(scores: Doubles, labels: Doubles) -> float | None:
    """The chance that a positive example scores above a negative one, ties counting half."""
    positives, negatives = scores[labels == 1], np.sort(scores[labels == 0])
    if len(positives) == 0 or len(negatives) == 0:
        return None
    below = np.searchsorted(negatives, positives, "left") + np.searchsorted(
        negatives, positives, "right"
    )
    return float(below.sum()) / (2 * len(positives) * len(negatives))


def _as_classes(
    output: Any, target: Any, loss_fn: LossFunction
) -> tuple[torch.Tensor, torch.Tensor] | None:
    """A row of logits for each label and the labels, if that is what these are."""
    if not (isinstance(output, torch.Tensor) and isinstance(target, torch.Tensor)):
        return None
    output, target = output.double().cpu(), target.cpu()
    if output.numel() == target.numel() and bool(((target == 0) | (target == 1)).all()):
        gives_chances = isinstance(loss_fn, torch.nn.BCELoss) or loss_fn is F.binary_cross_entropy
        score = output.reshape(-1) - (0.5 if gives_chances else 0)
        return torch.stack([torch.zeros_like(score), score], dim=1), target.reshape(-1).long()
    if (
        target.is_floating_point()
        or output.ndim < 2
        or output.shape[1] < 2
        or output[:, 0].shape != target.shape
    ):
        return None
    counted = target != getattr(loss_fn, "ignore_index", -100)
    return output.movedim(1, -1)[counted], target[counted].long()
