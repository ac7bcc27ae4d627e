"""`Trainer` on streams and on dicts, with the user's metrics, and how it recognises data."""

import json
import math
import random

import numpy as np
import pytest
import torch
import torch_cases as cases
from jobs import run_job
from safetensors.torch import load_file
from test_trainer import examples, trainer
from test_trainer_defaults import local, metrics_of
from torch import nn
from torch.utils.data import Dataset, IterableDataset, get_worker_info

import kvtrain
import kvtrain.torch as kvt

pytestmark = pytest.mark.filterwarnings("ignore:.*(use of fork|worker processes in total)")


class Numbers(IterableDataset):
    """Each example's target is its number. `numbers` may be a function that gives them."""

    def __init__(self, numbers):
        self.numbers = numbers

    def __iter__(self):
        for number in self.numbers() if callable(self.numbers) else self.numbers:
            yield torch.tensor([number / 100]), number


def fit_numbers(kv, folder, dataset, on_step=lambda _: None, setup=None, **options):
    """Returns the numbers that were trained on, and the model."""
    seen, model = [], cases.seeded(nn.Linear(1, 1), 0)

    def loss(output, numbers):
        if model.training:
            on_step(seen)
            seen.extend(numbers.tolist())
        return (output.flatten() - numbers / 50).square().mean()

    trainer(kv, folder, model, loss, **setup or {}).fit(dataset, **{"batch_size": 4} | options)
    return seen, model


def interrupt_at(count):
    def on_step(seen):
        if len(seen) >= count:
            raise KeyboardInterrupt

    return on_step


def test_a_stream_that_all_workers_have_is_divided_and_keeps_its_order(tmp_path):
    stream = Numbers(range(42))
    runs = run_job(lambda kv: fit_numbers(kv, tmp_path, stream, valid_set=stream, epochs=2), 3)
    for rank, (seen, _) in enumerate(runs):
        assert seen == 2 * [number for number in range(42) if number // 4 % 3 == rank]
    assert metrics_of(tmp_path, "valid_examples") == [42, 42]
    assert metrics_of(tmp_path, "step") == [4, 8]


@pytest.mark.parametrize("update_on", ["server", "worker"])
def test_a_stream_trains_the_model_that_a_dataset_of_it_does(tmp_path, update_on):
    def fit(name, dataset):
        setup = {"update_on": update_on, "scheduler_interval": "step"}
        options = {"setup": setup, "epochs": 3, "shuffle": False}
        run_job(lambda kv: fit_numbers(kv, tmp_path / name, dataset, **options))
        return (tmp_path / name / "model.safetensors").read_bytes()

    assert fit("stream", Numbers(range(42))) == fit("dataset", list(Numbers(range(42))))


@pytest.mark.parametrize(
    ("type", "update_on"),
    [("dist_sync", "server"), ("dist_sync", "worker"), ("dist_async", "server")],
)
def test_workers_own_streams_may_run_dry_at_different_times(tmp_path, type, update_on):
    parts = [range(5), range(10, 70), range(0)]

    def worker(kv):
        stream, setup = Numbers(parts[kv.rank]), {"update_on": update_on}
        return fit_numbers(kv, tmp_path, stream, setup=setup, valid_set=stream, epochs=2)

    runs = run_job(worker, 3, type=type)
    assert metrics_of(tmp_path, "valid_examples") == [65, 65]
    for part, (seen, model) in zip(parts, runs, strict=True):
        assert seen == 2 * list(part)
        assert model.weight.equal(load_file(tmp_path / "model.safetensors")["weight"])


def test_streams_whose_division_is_unclear_are_refused_until_it_is_given(tmp_path):
    def starts_alike(kv, name, **options):
        return fit_numbers(kv, tmp_path / name, Numbers(range(20 + 9 * kv.rank)), **options)[0]

    with pytest.raises(ValueError, match="20 examples on one and 29 on another"):
        run_job(lambda kv: starts_alike(kv, "a"))
    assert run_job(lambda kv: starts_alike(kv, "b", sharded=True)) == [
        list(range(20)),
        list(range(29)),
    ]
    unseeded = Numbers(lambda: np.random.default_rng().permutation(100).tolist())
    with pytest.raises(ValueError, match="unclear whether the workers have the same train_set"):
        run_job(lambda kv: fit_numbers(kv, tmp_path / "c", unseeded))


def test_a_stream_that_can_be_read_only_once_loses_nothing(tmp_path):
    with local() as kv:
        assert fit_numbers(kv, tmp_path / "a", Numbers(iter(range(50))))[0] == list(range(50))
    with local() as kv, pytest.raises(ValueError, match="no examples in epoch 2"):
        fit_numbers(kv, tmp_path / "b", Numbers(iter(range(50))), epochs=2)


def shuffled():
    return random.sample(range(64), 64)


def divided_among_processes():
    process = get_worker_info()
    return range(process.id, 64, process.num_workers)


@pytest.mark.parametrize(
    ("numbers", "processes"), [(shuffled, 0), (shuffled, 2), (divided_among_processes, 2)]
)
def test_a_stream_resumes_with_no_example_skipped_or_repeated(tmp_path, numbers, processes):
    def fit(name, on_step=lambda _: None):
        setup = {"checkpoint_every": 20, "resume": True}
        with local() as kv:
            options = {"epochs": 2, "num_workers": processes}
            return fit_numbers(kv, tmp_path / name, Numbers(numbers), on_step, setup, **options)[0]

    unbroken = fit("unbroken")
    assert sorted(unbroken[:64]) == sorted(unbroken[64:]) == list(range(64))
    assert (unbroken[:64] != unbroken[64:]) == (numbers is shuffled)
    with pytest.raises(KeyboardInterrupt):
        fit("run", interrupt_at(20 * 4))
    assert fit("run") == unbroken[20 * 4 :]


class Augmented(Dataset):
    """It has a random generator of its own, and uses the global ones too."""

    def __init__(self, labels, folder="here"):
        self.labels, self.folder, self.reads = labels, folder, 0
        self.generator = np.random.default_rng()

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        self.reads += 1
        x = torch.randn(8) + float(self.generator.random() < 0.5)
        return {"input": x, "label": self.labels[index], "file": f"/{self.folder}/image"}


def test_random_augmentation_resumes_and_other_data_does_not(tmp_path):
    def fit(dataset, epochs, **options):
        with local() as kv:
            model = nn.Linear(8, 10)
            return trainer(kv, tmp_path, model, resume=True).fit(dataset, epochs=epochs, **options)

    labels = [number % 10 for number in range(100)]
    fit(first := Augmented(labels), 1)
    assert first.reads == 100 + 32
    assert fit(Augmented(labels, folder="moved"), 2)["epochs"] == 2
    other = Augmented([label if number < 60 else 9 - label for number, label in enumerate(labels)])
    with pytest.raises(ValueError, match=r"content of train_set has changed.*check_data=False"):
        fit(other, 3)
    assert fit(other, 3, check_data=False)["epochs"] == 3


def test_workers_whose_examples_differ_are_told(tmp_path):
    with pytest.raises(ValueError, match="content of train_set differs between worker 0 and"):
        run_job(lambda kv: trainer(kv, tmp_path).fit(examples(30, seed=kv.rank)))


class Named(nn.Linear):
    def forward(self, b, a):
        return super().forward(torch.cat([a, b], 1))


class AnyNames(nn.Linear):
    def forward(self, **inputs):
        return super().forward(torch.cat(list(inputs.values()), 1))


class WholeDict(nn.Linear):
    def forward(self, batch):
        return super().forward(torch.cat(list(batch.values()), 1))


@pytest.mark.parametrize("kind", [Named, AnyNames, WholeDict])
def test_dicts_train_the_model_that_tuples_do(tmp_path, kind):
    def fit(name, model, dataset, **options):
        with local() as kv:
            trainer(kv, tmp_path / name, cases.seeded(model, 0), **options).fit(dataset, epochs=2)
        return model.weight

    dicts = [{"a": x[:3], "class": y, "b": x[3:]} for x, y in examples(100)]
    weight = fit("dicts", kind(8, 2), dicts, target="class")
    assert weight.equal(fit("tuples", nn.Linear(8, 2), examples(100)))
    with pytest.raises(ValueError, match=r"target= must name.*\['a', 'class', 'b'\]"):
        fit("no target", kind(8, 2), dicts)


def recall(outputs, targets):
    return (outputs.argmax(1)[targets == 1] == 1).double().mean()


def test_a_metric_sees_the_whole_validation_set_in_its_order(tmp_path):
    x, y = (valid_set := examples(101, seed=1)).tensors
    metrics = {"recall": recall, "in_order": lambda _, targets: targets.equal(y)}

    def worker(kv):
        fitter = trainer(kv, tmp_path, metrics=metrics)
        return fitter.fit(examples(64), valid_set, epochs=1, batch_size=8), fitter.model

    for summary, model in run_job(worker, 3):
        assert (summary["recall"], summary["in_order"]) == (recall(model(x), y).item(), 1)


@pytest.mark.parametrize(("mode", "best", "epochs"), [("max", 3, 5), ("min", 1, 3)])
def test_a_metric_chooses_the_best_epoch_and_stops_the_run(kv, tmp_path, mode, best, epochs):
    model, weights = cases.network(), []
    scores = [0.1, 0.5, 0.7, math.nan, 0.6, 0.9]

    def score(*_):
        weights.append(nn.utils.parameters_to_vector(model.parameters()))
        return scores[len(weights) - 1]

    fitter = trainer(kv, tmp_path, model, metrics={"score": score}, monitor="score", mode=mode)
    summary = fitter.fit(examples(64), examples(8), patience=2)
    assert (summary["best_epoch"], summary["epochs"]) == (best, epochs)
    assert (summary["monitor"], summary["score"]) == ("score", scores[best - 1])
    assert nn.utils.parameters_to_vector(model.parameters()).equal(weights[best - 1])
    assert metrics_of(tmp_path, "score")[:3] == scores[:3]
    log = (tmp_path / "logs/train.log").read_text()
    assert f"epoch {best} of {epochs}, with valid score {scores[best - 1]:.4f}" in log

    first_line = json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[0])
    for name in (summary | first_line).keys() - {"score", "accuracy", "auc"}:
        with pytest.raises(ValueError, match="cannot be named"):
            kvt.Trainer(model, fitter.optimizer, None, metrics={name: score})


def test_mistakes_with_metrics_are_named(kv, tmp_path):
    with pytest.raises(ValueError, match='pass mode="max" if a higher recall is better'):
        trainer(kv, tmp_path, metrics={"recall": recall}, monitor="recall")
    with pytest.raises(ValueError, match="monitor must be in"):
        trainer(kv, tmp_path, monitor="recall")
    fitter = trainer(kv, tmp_path, metrics={"each": lambda _, targets: targets})
    with pytest.raises(ValueError, match="need validation data"):
        fitter.fit(examples(8), epochs=1)
    with pytest.raises(TypeError, match="metric 'each' must return one number"):
        fitter.fit(examples(8), examples(8))


def test_a_mask_may_be_infinite_but_no_other_buffer(tmp_path):
    def fit(name, spoils):
        model = cases.network()
        model.register_buffer("mask", torch.tensor([0, -math.inf]))
        model.register_buffer("mean", torch.zeros(1, dtype=torch.bfloat16))
        model.register_forward_hook(lambda *_: model.mean.fill_(math.nan if spoils else 1) and None)
        with local() as kv:
            trainer(kv, tmp_path / name, model).fit(examples(8))

    fit("good", spoils=False)
    with pytest.raises(kvtrain.JobError, match="mean is not finite after training"):
        fit("bad", spoils=True)
