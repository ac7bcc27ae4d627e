"""Validation figures that count every example once, on any number of workers."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from kvtrain import _core
from kvtrain.torch.collectives import Collectives, Doubles
from kvtrain.torch.training.loader import Batch

LossFunction = Callable[[Any, Any], torch.Tensor]

_TOTALS = ["examples", "weight", "loss", "correct", "many classes", "one score"]


def declare_totals(collectives: Collectives) -> None:
    collectives.declare("valid", (len(_TOTALS),))


@torch.no_grad()
def evaluate(
    model: torch.nn.Module,
    loss_fn: LossFunction,
    batches: Iterable[Batch],
    collectives: Collectives,
) -> _core.Evaluation:
    """Every worker scores its own batches, and gets the figures for all of them."""
    totals = dict.fromkeys(_TOTALS, 0.0)
    scored = [np.empty((0, 2))]
    for inputs, target, size in batches:
        output = model(*inputs)
        weight: float = size
        if (classes := _as_classes(output, target, loss_fn)) is not None:
            logits, truth = classes
            # The loss is a mean over the labels that are not ignored.
            weight = len(truth)
            totals["many classes"] += size
            totals["correct"] += int((logits.argmax(dim=1) == truth).sum())
            if logits.shape[1] == 2:
                scored.append(torch.stack([logits[:, 1] - logits[:, 0], truth], dim=1).numpy())
        elif _is_one_score(output, target):
            totals["one score"] += size
            scored.append(
                torch.stack([output.flatten().double(), target.flatten()], 1).cpu().numpy()
            )
        collectives.kv.report_progress()
        totals["examples"] += size
        totals["weight"] += weight
        totals["loss"] += weight * float(loss_fn(output, target)) if weight else 0

    pairs = collectives.concatenate("scores", np.concatenate(scored).tobytes())
    # This comes last, so that the count of examples shows whether a worker was lost.
    totals = dict(zip(totals, collectives.sum("valid", list(totals.values())), strict=True))
    scores, labels = np.frombuffer(pairs).reshape(-1, 2).T
    weight = totals["weight"] or 1
    accuracy = None
    if totals["many classes"] == totals["examples"]:
        accuracy = totals["correct"] / weight
    elif totals["one score"] == totals["examples"]:
        accuracy = float(np.mean((scores > _threshold(scores, loss_fn)) == labels))
    auc = None if accuracy is None else area_under_curve(scores, labels)
    return _core.Evaluation(int(totals["examples"]), totals["loss"] / weight, accuracy, auc)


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
    if (
        target.is_floating_point()
        or output.ndim < 2
        or output.shape[1] < 2
        or output[:, 0].shape != target.shape
    ):
        return None
    counted = target != getattr(loss_fn, "ignore_index", -100)
    return output.movedim(1, -1)[counted], target[counted].long()


def _is_one_score(output: Any, target: Any) -> bool:
    """Whether each output scores a target of 0 or 1."""
    if not (isinstance(output, torch.Tensor) and isinstance(target, torch.Tensor)):
        return False
    return output.numel() == target.numel() and bool(((target == 0) | (target == 1)).all())


def _threshold(scores: Doubles, loss_fn: LossFunction) -> float:
    """0 for logits, and a half for what is fitted to the targets themselves."""
    if (
        isinstance(loss_fn, torch.nn.BCEWithLogitsLoss)
        or loss_fn is F.binary_cross_entropy_with_logits
    ):
        return 0
    fits_targets = isinstance(loss_fn, torch.nn.MSELoss) or loss_fn is F.mse_loss
    return 0.5 if fits_targets or (scores.min() >= 0 and scores.max() <= 1) else 0
