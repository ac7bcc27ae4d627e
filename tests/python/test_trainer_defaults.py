"""What `Trainer` does unasked, and that it ignores no argument."""

import collections
import json
import shlex
import subprocess
import sys
import threading

import pytest
import torch
import torch_cases as cases
from jobs import PROGRAM, run, run_job, script
from safetensors.torch import load_file
from test_trainer import examples, trainer
from torch import nn
from torch.optim.lr_scheduler import CosineAnnealingLR, OneCycleLR
from torch.utils.data import TensorDataset

import kvtrain
import kvtrain.torch as kvt


def local():
    return kvtrain.create("local", timeout=20)


def metrics_of(folder, name):
    return [json.loads(line)[name] for line in (folder / "metrics.jsonl").open()]


class Watched(TensorDataset):
    def __init__(self, dataset, on_read):
        super().__init__(*dataset.tensors)
        self.on_read = on_read

    def __getitem__(self, index):
        self.on_read(index)
        return super().__getitem__(index)


def fit_misled(kv, folder, epochs, on_read=lambda _: None, **options):
    """The validation labels are the opposite of those for training, so the first epoch is best."""
    ids = torch.randint(40, (160, 2), generator=torch.Generator().manual_seed(0))
    labels = (ids.sum(1) > 40).long()
    tied = [nn.Linear(8, 8), nn.Linear(8, 8)]
    tied[1].weight = tied[0].weight
    layers = [kvt.EmbeddingBag(kv, "words", 8), nn.BatchNorm1d(8), *tied, nn.Linear(8, 2)]
    model = cases.seeded(nn.Sequential(*layers), 0)
    train_set = Watched(TensorDataset(ids, labels), on_read)
    fitter = trainer(kv, folder, model, **options)
    summary = fitter.fit(train_set, TensorDataset(ids, 1 - labels), epochs, batch_size=8)
    return summary, cases.loss_of(model.eval(), ids, 1 - labels).item()


@pytest.mark.parametrize("update_on", ["server", "worker"])
def test_the_best_epoch_is_exported_and_is_the_model_in_memory(tmp_path, update_on):
    options = {"update_on": update_on, "compression": "2bit-auto", "keep": 1}
    run_job(lambda kv: fit_misled(kv, tmp_path / "first", 1, **options))
    results = run_job(
        lambda kv: fit_misled(kv, tmp_path / "run", None, checkpoint_every=15, **options), servers=3
    )
    losses = metrics_of(tmp_path / "run", "loss")
    for summary, loss_in_memory in results:
        # Ten epochs make the hundred steps without a gain.
        assert (summary["best_epoch"], summary["epochs"], len(losses)) == (1, 11, 11)
        assert summary["loss"] == losses[0] == pytest.approx(loss_in_memory)
    first, best = (tmp_path / name / "model.safetensors" for name in ("first", "run"))
    assert best.read_bytes() == first.read_bytes()
    assert len(list((tmp_path / "run/checkpoints").glob("checkpoint-*"))) == 2

    with local() as kv:
        summary, loss_in_memory = fit_misled(kv, tmp_path / "run", None, resume=True, **options)
    assert (summary["epochs"], loss_in_memory) == (11, pytest.approx(losses[0]))
    assert best.read_bytes() == first.read_bytes()


def test_a_failed_export_names_the_command_that_gives_its_model(tmp_path):
    with local() as kv:
        fit_misled(kv, tmp_path / "good", 3, prefix="a/")
    model = tmp_path / "run/model.safetensors"

    def block_the_export(_):
        if (model.parent / "metrics.jsonl").exists():
            model.mkdir(exist_ok=True)

    with local() as kv, pytest.raises(OSError, match="kvtrain checkpoint export") as failure:
        fit_misled(kv, model.parent, 3, block_the_export, prefix="a/")
    model.rmdir()
    run(PROGRAM, *shlex.split(str(failure.value).split("its model: kvtrain ")[1]))
    expected = load_file(tmp_path / "good/model.safetensors")
    torch.testing.assert_close(load_file(model), expected, atol=0, rtol=0)


def test_without_shuffling_the_order_is_kept_and_the_end_is_held_out(kv, tmp_path):
    model, read = cases.network(), {True: [], False: []}
    x, y = examples(400).tensors
    y[360:] = 1 - y[360:]
    dataset = Watched(TensorDataset(x, y), lambda index: read[model.training].append(index))
    summary = trainer(kv, tmp_path, model).fit(
        dataset, batch_size=16, shuffle=False, check_data=False
    )
    assert 1 < summary["epochs"] < 20
    assert read[True] == list(range(360)) * summary["epochs"]
    assert read[False] == list(range(360, 400)) * summary["epochs"]


def test_without_epochs_a_scheduler_of_a_set_length_is_not_overrun(kv, tmp_path):
    model = cases.network()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    options = {"scheduler": OneCycleLR(optimizer, 0.1, 12), "scheduler_interval": "step"}
    fitter = kvt.Trainer(model, optimizer, nn.CrossEntropyLoss(), kv, tmp_path, **options)
    assert fitter.fit(examples(32), examples(8), batch_size=8)["epochs"] == 3


def test_a_resumed_run_follows_the_scripts_own_scheduler_and_tells_of_changes(tmp_path, caplog):
    def fit(name, epochs, **loading):
        model = cases.network()
        optimizer = torch.optim.SGD(model.parameters(), 0.1, weight_decay=epochs / 100)
        options = {"scheduler": CosineAnnealingLR(optimizer, epochs), "resume": True}
        with local() as kv:
            fitter = kvt.Trainer(
                model, optimizer, nn.CrossEntropyLoss(), kv, tmp_path / name, **options
            )
            fitter.fit(examples(16), epochs=epochs, **loading)
        return metrics_of(tmp_path / name, "lr")

    fit("run", 2)
    with pytest.raises(ValueError, match="shuffle was true and is now false"):
        fit("run", 5, shuffle=False)
    assert fit("run", 5)[2:] == fit("long", 5)[2:]
    assert "T_max was 2 and is now 5" in caplog.text
    assert "weight_decay of group 0 was 0.02 and is now 0.05" in caplog.text


def test_arguments_that_could_do_nothing_are_refused_before_anything_is_removed(kv, tmp_path):
    fitter = trainer(kv, tmp_path, overwrite=True)
    fitter.fit(examples(8), drop_last=False)
    for name, value in [
        ("sampler", [0, 1]),
        ("generator", torch.Generator()),
        ("drop_last", True),
        ("in_order", False),
        ("shufle", False),
    ]:
        with pytest.raises((ValueError, TypeError), match=name):
            fitter.fit(examples(8), **{name: value})
    assert (tmp_path / "summary.json").exists()

    model, other = fitter.model, torch.optim.SGD(cases.network().parameters(), 1)
    for options, message in [
        ({"scheduler_interval": "step"}, "needs a scheduler"),
        ({"scheduler": CosineAnnealingLR(other, 1)}, "another optimizer"),
        ({"resume": True}, "needs the job_dir"),
        ({"max_grad_norm": 1}, "already has its store and its options"),
        ({"model": cases.network()}, "not the one"),
    ]:
        with pytest.raises(ValueError, match=message):
            kvt.Trainer(**{"model": model} | options, optimizer=fitter.optimizer, loss_fn=None)


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_persistent_loader_processes_last_through_the_epochs(kv, tmp_path):
    def note_start(_):
        with open(tmp_path / "starts", "a") as log:
            print("started", file=log)

    options = {"num_workers": 1, "persistent_workers": True, "worker_init_fn": note_start}
    options["check_data"] = False
    summary = trainer(kv, tmp_path / "run").fit(examples(40), epochs=3, batch_size=8, **options)
    assert summary["train_examples"] == 120
    assert (tmp_path / "starts").read_text() == "started\n"


def test_an_asynchronous_worker_takes_on_the_batches_of_a_slow_one(tmp_path):
    reads = [[], []]
    turn = threading.Event()

    # The slow one reads an example for each twenty of the other's, for as long as that goes on.
    def on_read(rank, index):
        reads[rank].append(index)
        if rank == 0:
            turn.wait(0.2)
            turn.clear()
        elif len(reads[1]) % 20 == 0:
            turn.set()

    def worker(kv):
        dataset = Watched(examples(600), lambda index: on_read(kv.rank, index))
        return trainer(kv, tmp_path).fit(dataset, epochs=2, batch_size=2, check_data=False)

    assert run_job(worker, type="dist_async")[0]["train_examples"] == 1200
    assert collections.Counter(reads[0] + reads[1]) == dict.fromkeys(range(600), 2)
    assert len(reads[0]) < len(reads[1]) / 3


def test_ctrl_c_and_a_hangup_save_while_nothing_reads_the_output(tmp_path):
    text = f"""
        import os, signal, torch, kvtrain, kvtrain.torch as kvt
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        data = torch.utils.data.TensorDataset(torch.ones(4, 1), torch.ones(4))
        os.setsid()

        def fit(number):
            pending = [number]

            def loss(output, target):
                print("a step", flush=True)
                if pending:
                    os.killpg(0, pending.pop())
                return output.square().mean()

            model = torch.nn.Linear(1, 1)
            optimizer = torch.optim.SGD(model.parameters(), 0.1)
            trainer = kvt.Trainer(model, optimizer, loss, job_dir={str(tmp_path)!r}, resume=True)
            trainer.fit(data, epochs=1000, batch_size=1, num_workers=1)

        try:
            fit(signal.SIGINT)
        except KeyboardInterrupt:
            fit(signal.SIGHUP)
    """
    with subprocess.Popen([sys.executable, *script(text)], stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.wait(200) == 129
    log = (tmp_path / "logs/train.log").read_text()
    assert (log.count("stopped at step"), "resuming at step 1" in log) == (2, True)


def test_max_grad_norm_bounds_a_step(kv, tmp_path):
    model = cases.network()
    before = nn.utils.parameters_to_vector(model.parameters()).detach()
    trainer(kv, tmp_path, model, max_grad_norm=0.01).fit(examples(8))
    step = nn.utils.parameters_to_vector(model.parameters()).detach() - before
    assert step.norm().item() == pytest.approx(0.05 * 0.01, rel=0.01)
