"""A folder has one job at a time, and loses only what kvtrain wrote there."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from jobs import PROGRAM, ROOT, run, run_job, script, started
from safetensors.numpy import save

import kvtrain
import kvtrain.torch as kvt

DATA = ROOT / "tests/fixtures/release-0.1/sensors.libsvm"
TRAIN = [PROGRAM, "train", "--train", str(DATA), "--checkpoint-every=1000000"]
REFUSAL = "another job is running in"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def plant(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return files


@pytest.fixture
def saver(kv):
    kv.init("w", np.zeros(2))
    return kv


def test_keep_spares_all_that_is_not_its_own(saver, tmp_path):
    saver.save(tmp_path / "elsewhere", "linked")
    folder = tmp_path / "saved"
    saver.save(folder)
    theirs = plant(
        folder,
        {
            "checkpoint-000001/notes.txt": b"the good one",
            "checkpoint-000001/worker-7.safetensors": b"not in the manifest",
            "checkpoint-000001/plots/loss.png": b"png",
            "checkpoint-000003/manifest.json": b'{"format": "another tool"}',
            "checkpoint-000004": b"a file",
            "checkpoint-999999/partition-0.safetensors": b"a like name",
            ".draft-paper/text.md": b"words",
        },
    )
    (folder / "checkpoint-000002").symlink_to(tmp_path / "elsewhere/checkpoint-000001")
    for step in range(3):
        saver.save(folder, step, keep=1)
    assert saver.load(folder) == 2
    assert saver.load(folder / "checkpoint-000002") == "linked"
    saver.close()
    others = {name: data for name, data in contents(folder).items() if "000007" not in name}
    assert others == theirs


def test_keep_removes_a_damaged_checkpoint_of_its_own(saver, tmp_path):
    saver.save(tmp_path)
    (tmp_path / "checkpoint-000001/manifest.json").write_bytes(b"")
    saver.save(tmp_path, keep=1)
    assert not (tmp_path / "checkpoint-000001").exists()


def test_overwrite_replaces_the_run_and_nothing_beside_it(tmp_path):
    run(*TRAIN, "--epochs=1", "--job-dir", tmp_path)
    [first] = tmp_path.glob("checkpoints/checkpoint-*")
    theirs = plant(
        tmp_path,
        {
            f"checkpoints/{first.name}/README": b"mine",
            "checkpoints/checkpoint-000050/weights.bin": b"another tool's",
            "events.out.tfevents.1.host": b"TensorFlow's",
            "model.safetensors.partial": b"a download",
            "scheduler.state": b"a learning rate scheduler's",
        },
    )
    run(*TRAIN, "--epochs=1", "--job-dir", tmp_path, "--overwrite", "--seed=3", "--workers=2")
    assert json.loads((tmp_path / "summary.json").read_text())["seed"] == 3
    assert contents(tmp_path).items() >= theirs.items()
    assert os.listdir(first) == ["README"]


@pytest.mark.parametrize("flag", ["--overwrite", "--resume"])
def test_another_tools_results_are_never_replaced(tmp_path, flag):
    for name, data in {
        "model.safetensors": save({"w": np.ones(2)}, {"format": "pt"}),
        "metrics.jsonl": b'{"epoch":1,"loss":0.5}\n',
        "summary.json": b'{"accuracy": 0.9}',
    }.items():
        folder = tmp_path / name
        theirs = plant(folder, {name: data})
        result = run(*TRAIN, "--epochs=1", "--job-dir", folder, flag, check=False)
        assert result.returncode == 2
        assert f"{name} was not written by kvtrain" in result.stderr
        assert contents(folder) == theirs


def test_a_link_to_a_model_is_not_replaced(tmp_path):
    (tmp_path / "model.safetensors").symlink_to(DATA.parent / "csv-fm.safetensors")
    result = run(*TRAIN, "--job-dir", tmp_path, "--overwrite", check=False)
    assert "was not written by kvtrain" in result.stderr
    assert (tmp_path / "model.safetensors").is_symlink()


def fit(folder, **options):
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    trainer = kvt.Trainer(model, optimizer, torch.nn.MSELoss(), job_dir=folder, **options)
    trainer.fit(torch.utils.data.TensorDataset(torch.ones(4, 2), torch.ones(4, 1)), epochs=1)
    return trainer


def starts(folder):
    """Commands that stay in the folder for long, and print a line once they are there."""
    endless = [*TRAIN, "--epochs=1000000", "--overwrite", f"--job-dir={folder}"]
    shape = ["--workers=1", "--servers=1", f"--job-dir={folder}"]
    return {
        "train": endless,
        "train -n": [*endless, "--workers=2"],
        "launch": [PROGRAM, "launch", *shape, "--", "sh", "-c", "echo here; exec sleep 200"],
        "scheduler": [PROGRAM, "scheduler", *shape],
    }


@pytest.mark.parametrize("first", starts(""))
def test_a_second_job_is_refused_until_the_first_is_killed(tmp_path, first):
    commands = starts(tmp_path)
    with started(*commands[first]) as running, contextlib.ExitStack() as stack:
        while (line := running.stdout.readline()) and first.startswith("train"):
            if "epoch 1/" in line:
                break
        seconds = [
            stack.enter_context(started(*command, stderr=subprocess.PIPE))
            for command in commands.values()
        ]
        with kvtrain.create("local") as kv, pytest.raises(ValueError, match=REFUSAL):
            fit(tmp_path, kv=kv, overwrite=True)
        for second in seconds:
            assert REFUSAL in second.communicate(timeout=100)[1]
            assert second.returncode == 2
        assert running.poll() is None
    fit(tmp_path, overwrite=True).kv.close()
    assert not list(tmp_path.rglob(".kvtrain.lock"))


def test_a_folder_that_a_job_saves_to_is_its_own_until_it_closes(saver, tmp_path):
    folder = tmp_path / "checkpoints"
    saver.save(folder, "first")
    before = contents(folder)
    (tmp_path / "alias").symlink_to(folder)

    def second(kv):
        kv.init("w", np.ones(2))
        assert kv.load(folder) == "first"
        with pytest.raises(ValueError, match=REFUSAL):
            kv.save(tmp_path / "alias", keep=1)
        kv.save(tmp_path / "own")

    run_job(second)
    assert REFUSAL in run(*TRAIN, "--job-dir", tmp_path, "--overwrite", check=False).stderr
    assert contents(folder) == before
    saver.close()
    run(*TRAIN, "--epochs=1", "--job-dir", tmp_path, "--overwrite")


def test_a_folder_that_was_removed_is_locked_anew(saver, tmp_path):
    saver.save(tmp_path / "saved")
    shutil.rmtree(tmp_path / "saved")
    saver.save(tmp_path / "saved")
    with kvtrain.create("local") as other, pytest.raises(ValueError, match=REFUSAL):
        other.save(tmp_path / "saved")


def test_saving_to_ever_new_folders_does_not_use_up_descriptors(tmp_path):
    def worker(kv):
        before = len(os.listdir("/proc/self/fd"))
        for step in range(70):
            kv.save(tmp_path / str(step))
        return len(os.listdir("/proc/self/fd")) - before

    with started(PROGRAM, "scheduler", "-n", "1", "-s", "1", "--partitions=1") as scheduler:
        address = scheduler.stdout.readline().split()[-1]
        with (
            started(PROGRAM, "server", f"--scheduler={address}"),
            kvtrain.create(scheduler=address) as kv,
        ):
            assert worker(kv) < 50


def test_a_finished_fit_lets_the_next_one_in_though_its_store_is_open(tmp_path):
    with kvtrain.create("local") as first, kvtrain.create("local") as second:
        fit(tmp_path, kv=first)
        fit(tmp_path, kv=second, overwrite=True)


def test_a_forked_child_does_not_hold_the_folder_for_its_dead_parent(saver, tmp_path):
    parent = script("""
        import os, sys, time, kvtrain
        kv = kvtrain.create()
        kv.save(sys.argv[1])
        if os.fork() == 0:
            print(os.getpid(), flush=True)
        time.sleep(100)
    """)
    with started(sys.executable, *parent, str(tmp_path)) as process:
        child = int(process.stdout.readline())
    try:
        saver.save(tmp_path)
    finally:
        os.kill(child, signal.SIGKILL)
