"""Workers and servers that join and leave a run of either trainer."""

import itertools
import json
import os
import signal
import time

import pytest
import unique_ids_trainer
from jobs import PROGRAM, launch, run, script
from trainer_runs import EXAMPLES, Run

ELASTIC = ["--min-workers=1", "--max-workers=4"]
COUNTING = "--min-count=1000000"


def finish(training):
    """Resumes on a fixed number of workers, and checks all epochs of the run."""
    epochs = len(training.epochs()) + 2
    summary = training.complete(3, "--resume", f"--epochs={epochs}", f"--min-count={epochs}")
    training.assert_every_example_was_in_every_epoch(summary)


@pytest.mark.parametrize(
    ("trainer", "mode"),
    [("command", "sync"), ("command", "async"), ("dataset", "sync"), ("stream", "sync")],
)
def test_from_2_to_4_to_1_workers_every_example_is_in_every_epoch(tmp_path, trainer, mode):
    training = Run(trainer, tmp_path / "run")
    with training.running(2, ELASTIC, f"--mode={mode}", COUNTING):
        training.scale("--workers=4")
        training.await_log("(?=.*worker 2 has joined)(?=.*worker 3 has joined).*train loss")
        training.scale("--workers=1")
        training.await_log("worker 1 is away.*train loss.*train loss")
    assert "warning" not in training.output()
    if mode == "sync" and trainer != "stream":
        steps = [0] + [step for _, step, _ in training.epochs()]
        lengths = {after - before for before, after in itertools.pairwise(steps)}
        # With 3 workers, a step has 15 examples in place of 16.
        assert lengths <= {EXAMPLES // 16, EXAMPLES // 16 + 1, EXAMPLES // 16 + 2}
    finish(training)


@pytest.mark.parametrize(
    ("trainer", "job_flag", "warning"),
    [
        ("command", "--min-workers=1", "going on without it"),
        ("command", "--max-restarts=1", "starting another"),
        ("dataset", "--min-workers=1", "going on without it"),
    ],
)
def test_a_worker_that_alone_gets_sigterm_leaves_at_no_restart(
    tmp_path, trainer, job_flag, warning
):
    training = Run(trainer, tmp_path / "run")
    with training.running(2, [job_flag], COUNTING):
        training.kill(0, signal.SIGTERM)
        training.await_log("worker 0 is away.*train loss")
        deadline = time.monotonic() + 60
        while f"worker 0 has left the job; {warning}" not in training.output():
            assert time.monotonic() < deadline
            time.sleep(0.05)
    assert "restart" not in training.output()
    finish(training)


def test_streams_that_are_divided_by_rank_are_refused_where_ranks_may_be_vacant(tmp_path):
    text = f"""
        import sys
        sys.path.insert(0, {str(unique_ids_trainer.__file__).rpartition("/")[0]!r})
        import torch, kvtrain, kvtrain.torch as kvt
        from unique_ids_trainer import Stream
        model = torch.nn.Linear(1, 1)
        trainer = kvt.Trainer(model, torch.optim.SGD(model.parameters()), torch.nn.MSELoss())
        trainer.fit(Stream([(torch.ones(1), torch.ones(1))] * 8), sharded=True)
    """
    flags = ["--max-workers=2", f"--job-dir={tmp_path}"]
    result = launch(*script(text), workers=1, flags=flags, check=False)
    assert result.returncode != 0
    assert "the parts of workers that have not joined would be left out" in result.stderr


def status(folder):
    return json.loads(run(PROGRAM, "status", "--json", "--job-dir", folder).stdout)


def test_from_2_to_5_to_1_servers_with_a_kill_in_a_move_changes_no_byte(tmp_path):
    changed, steady = Run("command", tmp_path / "changed"), Run("command", tmp_path / "steady")
    job = ["--servers=2", "--max-servers=5", "--replicas=2", "--max-restarts=1"]
    flags = ["--compression=2bit-auto", "--checkpoint-every=200"]
    with changed.running(2, job, *flags):
        changed.scale("--servers=5")
        # While a destination is frozen, the moves to it cannot end.
        pids = [node["pid"] for node in status(changed.folder)["nodes"] if node["role"] == "server"]
        os.kill(pids[0], signal.SIGSTOP)
        os.kill(pids[4], signal.SIGTERM)
        deadline = time.monotonic() + 8
        while not any(move["to"] == 0 for move in status(changed.folder)["moves"]):
            assert time.monotonic() < deadline
        os.kill(pids[0], signal.SIGKILL)
        changed.scale("--servers=1")
        assert "signal 9" in changed.output()
    epochs = f"--epochs={len(changed.epochs()) + 1}"
    changed.complete(2, epochs, "--resume", *flags)
    steady.complete(2, epochs, *flags)
    assert changed.results() == steady.results()
