"""Validation figures that count every example once, on any number of workers."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
import torch.nn.functional as F

from kvtrain import _core
from kvtrain.torch import packing
from kvtrain.torch.collectives import Collectives
from kvtrain.torch.training.forward import Forward
from kvtrain.torch.training.loader import Batch
from kvtrain.torch.training.metrics import Metrics, as_plain_copy, concatenated

LossFunction = Callable[[Any, Any], torch.Tensor]


class Validator:
    def __init__(
        self, forward: Forward, loss_fn: LossFunction, metrics: Metrics, collectives: Collectives
    ) -> None:
        self._forward = forward
        self._loss_fn = loss_fn
        self._metrics = metrics
        self._collectives = collectives

    @torch.no_grad()
    def evaluate(self, batches: Iterable[Batch] | None, parts: int) -> _core.Evaluation | None:
        """Every worker scores its own batches, if it has a part, and gets the figures for all.

        Returns None if fewer than `parts` workers are left to send theirs.
        """
        own = b"" if batches is None else packing.to_bytes(self._score(batches))
        gathered = self._collectives.gather("validation", own).values()
        results = [packing.from_bytes(each) for each in gathered if each]
        if len(results) < parts:
            return None
        totals = defaultdict[str, float](float)
        for result in results:
            for name, total in result["totals"].items():
                totals[name] += total
        if totals["examples"] == 0:
            raise ValueError("valid_set is empty")

        figures = self._built_in_figures(totals, torch.cat([each["scored"] for each in results]))
        if self._metrics.functions:
            # The workers have taken the batches in turn.
            turns = itertools.zip_longest(*(each["pairs"] for each in results))
            pairs = [pair for turn in turns for pair in turn if pair]
            figures |= self._metrics.compute(*concatenated(pairs, self._forward.device))
        if self._metrics.monitor not in ("loss", *figures):
            raise ValueError(
                f"this model's outputs and targets give no {self._metrics.monitor}, so it cannot "
                "be monitored; pass a function of that name in metrics="
            )
        loss = totals["loss"] / (totals["weight"] or 1)
        return _core.Evaluation(int(totals["examples"]), loss, figures)

    def _score(self, batches: Iterable[Batch]) -> dict[str, Any]:
        totals = defaultdict[str, float](float)
        # For two classes: a row for each example, of its score and its label.
        scored = [torch.empty(0, 2, dtype=torch.float64)]
        pairs = []
        for size, batch in batches:
            output, target = self._forward(batch)
            weight = size
            if (classes := _as_classes(output, target, self._loss_fn)) is not None:
                logits, truth = classes
                # The loss is a mean over the labels that are not ignored.
                weight = len(truth)
                totals["with class logits"] += size
                totals["correct"] += int((logits.argmax(dim=1) == truth).sum())
                if logits.shape[1] == 2:
                    scored.append(torch.stack([logits[:, 1] - logits[:, 0], truth], dim=1))
            elif _is_one_score(output, target):
                totals["with one score"] += size
                scored.append(torch.stack([output.flatten().double(), target.flatten()], 1).cpu())
            totals["examples"] += size
            totals["weight"] += weight
            totals["loss"] += weight * float(self._loss_fn(output, target)) if weight else 0
            if self._metrics.functions:
                pairs.append(as_plain_copy((output, target)))
            self._collectives.kv.report_progress()
        return {"totals": dict(totals), "scored": torch.cat(scored), "pairs": pairs}

    def _built_in_figures(self, totals: dict[str, float], scored: torch.Tensor) -> dict[str, float]:
        if totals["with class logits"] == totals["examples"]:
            figures = {"accuracy": totals["correct"] / (totals["weight"] or 1)}
        elif totals["with one score"] == totals["examples"]:
            scores, labels = scored.T
            guesses = scores > _threshold(scores, self._loss_fn)
            figures = {"accuracy": int((guesses == labels).sum()) / len(labels)}
        else:
            return {}
        auc = _core.exact_auc(scored.numpy())
        return figures if auc is None else figures | {"auc": auc}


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


def _threshold(scores: torch.Tensor, loss_fn: LossFunction) -> float:
    """0 for logits, and a half for what is fitted to the targets themselves."""
    if (
        isinstance(loss_fn, torch.nn.BCEWithLogitsLoss)
        or loss_fn is F.binary_cross_entropy_with_logits
    ):
        return 0
    fits_targets = isinstance(loss_fn, torch.nn.MSELoss) or loss_fn is F.mse_loss
    return 0.5 if fits_targets or (scores.min() >= 0 and scores.max() <= 1) else 0
