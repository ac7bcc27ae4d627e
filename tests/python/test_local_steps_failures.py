"""Checkpoints and lost processes, with local steps."""

import contextlib
import json

import pytest
import self_killing_trainer
import torch
import torch_cases as cases
from jobs import PROGRAM, in_threads, launch, run, run_job, script, started
from local_cases import assert_same, train, wide, wrapped
from safetensors.torch import load_file
from test_trainer_failures import Interrupted, epochs_of, fit_alone, model_of

import kvtrain
import kvtrain.torch as kvt


@pytest.mark.parametrize("compression", ["2bit-auto", "topk", "none"])
def test_a_resume_from_any_step_of_a_period_gives_the_same_bits(tmp_path, compression):
    stops = [0, 3, 10, 12]

    def unbroken(kv):
        optimizer = wrapped(kv, wide(), compression=compression)
        for step in range(21):
            if step in stops:
                kv.save_async(tmp_path / str(step), step)
            train(optimizer, [step])
        optimizer.join()
        return cases.flat(optimizer.model)

    def resumed(kv):
        optimizer, ends = wrapped(kv, wide(seed=5), compression=compression), []
        for stop in stops:
            train(optimizer, range(kv.load(tmp_path / str(stop)), 21))
            optimizer.join()
            ends.append(cases.flat(optimizer.model))
            # The next load finds fragments under way.
            train(optimizer, range(2))
        return ends

    expected = [[end] * len(stops) for end in run_job(unbroken)]
    assert_same(run_job(resumed, servers=1), expected)


def test_a_checkpoint_exports_and_resumes_on_other_workers_and_with_another_period(tmp_path):
    def first(kv):
        optimizer = wrapped(kv, wide())
        train(optimizer, range(10))
        kv.save(tmp_path)
        return optimizer.model.state_dict()

    def second(kv):
        optimizer = wrapped(kv, wide(seed=5), local_steps=3)
        kv.resume(tmp_path)
        assert_same(optimizer.model.state_dict(), saved[kv.rank % 2])
        train(optimizer, range(10))
        optimizer.join()
        return cases.flat(optimizer.model)

    saved = run_job(first)
    run(PROGRAM, "checkpoint", "export", tmp_path, "--out", tmp_path / "model")
    assert_same(load_file(tmp_path / "model"), dict(saved[0]))
    ends = run_job(second, workers=3)
    assert_same(ends, [ends[0]] * 3)


def test_a_load_that_is_not_strict_takes_the_parameters_or_says_why_not(tmp_path):
    ways = {"local": {"local_steps": 4}, "worker": {"update_on": "worker"}, "server": {}}

    @contextlib.contextmanager
    def training(way, seed):
        with kvtrain.create("local", timeout=20) as kv:
            # With no key in common, the store itself would refuse.
            kv.table("common", 4)
            model = cases.network(seed)
            inner = torch.optim.SGD(model.parameters(), 0.1)
            yield kvt.DistributedOptimizer(inner, model, kv, **ways[way])

    for way in ways:
        with training(way, seed=1) as optimizer:
            optimizer.kv.save(tmp_path / way)
    for saved, loading in ("local", "server"), ("local", "worker"), ("worker", "local"):
        with training(loading, seed=2) as optimizer:
            optimizer.kv.load(tmp_path / saved, strict=False)
            optimizer.join()
            assert_same(cases.flat(optimizer.model), cases.flat(cases.network(1)))
    with training("local", seed=2) as optimizer, pytest.raises(ValueError, match="export"):
        optimizer.kv.load(tmp_path / "server", strict=False)


def test_a_server_that_dies_under_a_fragment_changes_no_bit():
    def train_with(kill):
        with contextlib.ExitStack() as stack:
            shape = ["--workers=2", "--servers=2", "--replicas=2", "--timeout=6"]
            scheduler = stack.enter_context(started(PROGRAM, "scheduler", *shape))
            address = scheduler.stdout.readline().split()[-1]
            command = [PROGRAM, "server", f"--scheduler={address}", "--timeout=60"]
            servers = [stack.enter_context(started(*command)) for _ in range(2)]

            def worker(rank):
                with kvtrain.create("dist_sync", scheduler=address, rank=rank, timeout=60) as kv:
                    optimizer = wrapped(kv, wide())
                    train(optimizer, range(10))
                    if kill and rank == 0:
                        servers[0].kill()
                        assert servers[0].wait() < 0
                    train(optimizer, range(10, 30))
                    optimizer.join()
                    return cases.flat(optimizer.model)

            return in_threads(2, worker)

    assert_same(train_with(kill=True), train_with(kill=False))


def test_a_restarted_worker_enters_a_loop_of_its_own_at_the_next_join(tmp_path):
    text = f"""
        import os, torch, kvtrain, kvtrain.torch as kvt
        kv = kvtrain.create()
        model = torch.nn.Sequential(torch.nn.Linear(4, 400), torch.nn.BatchNorm1d(400))
        inner = torch.optim.Adam(model.parameters())
        opt = kvt.DistributedOptimizer(inner, model, kv, local_steps=4)
        kv.init("back", torch.zeros(1), reduction=True)
        while not kv.pull("back").item():
            for step in range(7):
                opt.zero_grad()
                model(torch.randn(8, 4)).sin().sum().backward()
                opt.step()
                if step == 3 and kv.rank == 0 and not kv.restarted:
                    os.kill(os.getpid(), 9)
            kv.push("back", torch.tensor([float(kv.restarted)]))
            opt.join()
        steps = inner.state[model[0].bias]["step"]
        torch.save((model.state_dict(), steps, kv.restarted), f"{tmp_path}/{{kv.rank}}")
    """
    launch(*script(text), flags=["--max-restarts", 1, "--job-dir", tmp_path / "job"])
    (model, steps, restarted), (veteran, _, _) = (torch.load(tmp_path / rank) for rank in "01")
    assert restarted
    assert steps >= 13
    assert_same(model, veteran)


def test_a_trainer_resumes_in_the_middle_of_a_period(tmp_path, monkeypatch):
    fit_alone(tmp_path / "unbroken", local_steps=8)
    options = {"local_steps": 8, "checkpoint_every": 34}
    with pytest.raises(KeyboardInterrupt):
        fit_alone(tmp_path / "run", train_set=Interrupted(after=60 * 8), **options)
    monkeypatch.setenv("KVTRAIN_RESUME", "1")
    summary = fit_alone(tmp_path / "run", seed=1, **options)
    assert (summary["local_steps"], summary["compression"]) == (8, "2bit-auto")
    assert model_of(tmp_path / "run") == model_of(tmp_path / "unbroken")
    assert epochs_of(tmp_path / "run") == epochs_of(tmp_path / "unbroken")


def test_a_trainer_takes_a_restarted_worker_back_in_the_middle_of_a_period(tmp_path):
    folder, notes = tmp_path / "run", tmp_path / "run-notes"
    options = json.dumps({"local_steps": 8, "checkpoint_every": 3, "margin": 1})
    signals = json.dumps({0: [130, "SIGKILL"]})
    flags = ["--min-workers", 1, "--max-restarts", 1, "--job-dir", folder]
    launch(self_killing_trainer.__file__, folder, options, signals, flags=flags)

    assert (notes / "signalled-0").exists()
    assert (notes / "read-0-1").exists()
    summary = json.loads((folder / "summary.json").read_text())
    assert summary["train_examples"] == self_killing_trainer.EPOCHS * self_killing_trainer.EXAMPLES
    assert summary["accuracy"] >= 0.995
    models = [dict(torch.load(path)) for path in notes.glob("model-*")]
    assert_same(models, [load_file(folder / "model.safetensors")] * 2)
