"""Jobs that `create` starts under torchrun, srun and the like. tests/cluster has several hosts."""

import contextlib
import json
import os
import re
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from framework_runs import ENVIRONMENT, free_port, torchrun
from jobs import PROGRAM, launch, run, started

import kvtrain
from kvtrain.rendezvous import begun_runs
from kvtrain.rendezvous.launcher import find_launcher, first_of_host_list

WORKER = Path(__file__).parent / "launched_worker.py"


def written(folder, text):
    (folder / "worker.py").write_text(textwrap.dedent(text))
    return folder / "worker.py"


def hashes(output):
    return re.findall(r"result .*?(\w{64})", output)


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def await_end(pids):
    deadline = time.monotonic() + 30
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline, "a scheduler or a server has outlived its job"
        time.sleep(0.05)


@pytest.fixture(scope="module")
def launched_hash():
    (only,) = set(hashes(launch(WORKER).stdout))
    return only


def test_torchrun_gives_the_bits_of_kvtrain_launch_in_each_of_several_jobs(launched_hash, tmp_path):
    worker = written(
        tmp_path,
        """
        import json, os, time, numpy, psutil, kvtrain, torch.distributed as dist
        from launched_worker import train

        def report(**facts):
            os.write(1, (json.dumps(facts) + "\\n").encode())

        kv = kvtrain.create()
        roles = psutil.Process().children()
        secrets = [each.environ()["KVTRAIN_SECRET"] for each in roles]
        listening = [c.laddr.ip for r in roles for c in r.net_connections() if c.status == "LISTEN"]
        store = dist.TCPStore("127.0.0.1", int(os.environ["MASTER_PORT"]))
        stored = b"".join(store.get(key) for key in store.list_keys())
        report(
            roles=[each.cmdline()[1] for each in roles],
            pids=[each.pid for each in roles],
            listening=listening,
            leaks=b"seed" in stored or any(each.encode() in stored for each in secrets),
            hash=train(kv),
        )
        kv.close()

        dist.init_process_group("gloo")
        with kvtrain.create() as kv:
            report(hash=train(kv))
        kv = kvtrain.create("dist_async")
        kv.set_optimizer(kvtrain.optim.SGD(lr=1))
        kv.init("w", numpy.zeros(1))
        kv.barrier()
        if kv.rank == 0:
            now = [r for r in psutil.Process().children() if r.status() != "zombie"]
            newest = max(now, key=lambda role: role.create_time())
            is_fresh = newest.environ()["KVTRAIN_SECRET"] not in secrets
            report(pids=[each.pid for each in now], fresh=is_fresh)
        else:
            # Rank 0 has left Python by now, and its scheduler and server must still be there.
            kv.join()
            time.sleep(1)
            report(late=kv.pushpull("w", numpy.ones(1)).item())
        """,
    )
    reports = [json.loads(line) for line in torchrun(worker).stdout.splitlines()]

    def values(name):
        return [each[name] for each in reports if name in each]

    assert values("hash") == [launched_hash] * 4
    assert sorted(map(sorted, values("roles"))) == [[], ["scheduler", "server"]]
    assert {address for each in values("listening") for address in each} == {"127.0.0.1"}
    assert (values("leaks"), values("fresh"), values("late")) == ([False] * 2, [True], [-1.0])
    assert not any(is_running(pid) for each in values("pids") for pid in each)


def test_after_torchruns_restart_a_loop_and_a_trainer_go_on_from_their_checkpoints(tmp_path):
    worker = written(
        tmp_path,
        """
        import hashlib, os, numpy, psutil, torch, kvtrain, kvtrain.torch as kvt

        def train(kv, folder, job_dir, fails):
            w = kv.broadcast("w", numpy.ones(3, "f4"))
            kv.set_optimizer(kvtrain.optim.Adam(lr=0.1), keys="w")
            first = (kv.resume(folder) or {"step": 0})["step"]
            for step in range(first, 5 if fails else 10):
                kv.pushpull("w", kv.pull("w") + kv.rank + step, out=w)
                kv.save(folder, {"step": step + 1})

            def loss(output, target):
                steps.append(None)
                if fails and (kv.rank, len(steps)) == (1, 15):
                    raise RuntimeError("a planned failure")
                return (output - target).square().mean()

            torch.manual_seed(0)
            model, steps = torch.nn.Linear(4, 1), []
            data = torch.utils.data.TensorDataset(torch.randn(160, 4), torch.randn(160, 1))
            optimizer = torch.optim.Adam(model.parameters())
            trainer = kvt.Trainer(model, optimizer, loss, kv, job_dir, checkpoint_every=4)
            trainer.fit(data, epochs=1, batch_size=4)
            bits = w.tobytes() + (trainer.job_dir / "model.safetensors").read_bytes()
            result = f"result {first} {len(steps)} {hashlib.sha256(bits).hexdigest()}\\n"
            os.write(1, result.encode())

        with kvtrain.create() as kv:
            for role in psutil.Process().children():
                os.write(1, f"role {role.pid}\\n".encode())
            train(kv, "loop", None, fails=os.environ["TORCHELASTIC_RESTART_COUNT"] == "0")
        with kvtrain.create() as kv:
            train(kv, "unbroken-loop", "unbroken", fails=False)
        """,
    )
    result = torchrun(worker, flags=["--max-restarts=1"], cwd=tmp_path)

    assert "a planned failure" in result.stderr
    assert hashes(result.stdout) == hashes(result.stdout)[:1] * 4 != []
    # Where the loop began, and the Trainer's steps. Its last save may not have been committed.
    resumed = set(re.findall(r"result (\d+) (\d+)", result.stdout)) - {("0", "20")}
    assert resumed in ({("5", "8")}, {("5", "12")})
    assert len(list((tmp_path / "runs").iterdir())) == 1
    await_end(roles := [int(pid) for pid in re.findall(r"role (\d+)", result.stdout)])
    assert len(roles) == 4


def test_accelerate_launch_gives_the_same_bits(launched_hash):
    command = [sys.executable, "-m", "accelerate.commands.launch", "--num_processes=2"]
    # It starts torchrun for --multi_gpu, whether or not there are any.
    flags = ["--multi_gpu", "--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
    assert hashes(run(*command, *flags, WORKER, env=ENVIRONMENT).stdout) == [launched_hash] * 2


def test_a_trainer_resumes_only_a_run_that_began_before_the_restart(monkeypatch):
    class Store(dict):
        set = dict.__setitem__

    store = Store()
    monkeypatch.setattr(begun_runs, "_own", set())
    first = begun_runs.BegunRuns(store, is_lost=False)
    for folder in ("begun", "/anywhere", "runs/20270101-000000-7"):
        first.add(folder)
    assert first.to_resume("begun") is first.to_resume(None) is None

    monkeypatch.setattr(begun_runs, "_own", set())
    second = begun_runs.BegunRuns(store, is_lost=False)
    assert [second.to_resume(each) for each in ("old", "begun", "begun")] == [None, "begun", None]
    assert [second.to_resume(None) for _ in range(2)] == ["runs/20270101-000000-7", None]
    assert begun_runs.BegunRuns(Store(), is_lost=True).to_resume("unknown") == "unknown"


def test_a_leader_that_exits_with_an_error_waits_for_nobody(tmp_path):
    worker = written(
        tmp_path,
        """
        import sys, psutil, kvtrain
        kv = kvtrain.create()
        print(*(role.pid for role in psutil.Process().children()), flush=True)
        sys.exit(3) if kv.rank == 0 else sys.stdin.read()
        """,
    )
    common = ENVIRONMENT | {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}
    common["MASTER_PORT"] = free_port()
    with (
        started(sys.executable, worker, env=common | {"RANK": "0"}) as leader,
        started(sys.executable, worker, env=common | {"RANK": "1"}, stdin=subprocess.PIPE) as other,
    ):
        roles = [int(pid) for pid in leader.stdout.readline().split()]
        assert (leader.wait(60), len(roles)) == (3, 2)
        await_end(roles)
        assert other.poll() is None


SRUN = {
    "SLURM_JOB_ID": "7",
    "SLURM_STEP_ID": "0",
    "SLURM_PROCID": "1",
    "SLURM_NTASKS": "4",
    "SLURM_STEP_NUM_TASKS": "4",
    "SLURM_STEP_NUM_NODES": "2",
    "SLURM_STEP_NODELIST": "gpu[07-08]",
}
MASTER = {"MASTER_ADDR": "first", "MASTER_PORT": "1234"}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"RANK": "3"}, None),
        ({"RANK": "0", "WORLD_SIZE": "1"} | MASTER, None),
        ({"SLURM_JOB_ID": "7", "SLURM_PROCID": "0", "SLURM_NTASKS": "4"} | MASTER, None),
        (SRUN | {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1"}, None),
        (SRUN | {"SLURM_PROCID": "0", "SLURM_PTY_PORT": "5"}, None),
        (SRUN, (1, 4, "gpu07", 20707, False)),
        (SRUN | {"SLURM_STEP_NUM_NODES": "1"}, (1, 4, "127.0.0.1", 20707, True)),
        (SRUN | MASTER, (1, 4, "first", 1234, False)),
        (SRUN | MASTER | {"RANK": "9", "WORLD_SIZE": "32"}, (9, 32, "first", 1234, False)),
        (MASTER | {"PMI_RANK": "1", "PMI_SIZE": "2"}, (1, 2, "first", 1234, False)),
        ({"RANK": "1", "WORLD_SIZE": "2"}, "WORLD_SIZE is 2, but no scheduler is named"),
        ({"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"}, "would train alone"),
        ({"RANK": "2", "WORLD_SIZE": "2"} | MASTER, "RANK is 2, but WORLD_SIZE is only 2"),
        ({"RANK": "0", "WORLD_SIZE": "two"}, "WORLD_SIZE must be a whole number"),
    ],
)
def test_only_a_launchers_own_variables_make_a_job(variables, expected, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    if isinstance(expected, str):
        with pytest.raises(ValueError, match=expected):
            kvtrain.create()
    else:
        launcher = find_launcher()
        assert (launcher and tuple(vars(launcher).values())) == expected


@pytest.mark.parametrize(
    ("hosts", "first"),
    [("ash,birch", "ash"), ("n[08-11,13],m1", "n08"), ("r[1-2]n[3,5]-ib", "r1n3-ib")],
)
def test_the_first_host_of_slurms_list(hosts, first):
    assert first_of_host_list(hosts) == first


def test_a_worker_whose_peers_never_come_says_so(monkeypatch):
    for name, value in {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("MASTER_PORT", free_port())
    with pytest.raises(ValueError, match="rank is 1, but the launcher's is 0"):
        kvtrain.create(rank=1)
    with pytest.raises(kvtrain.StalledError, match="rank 1 has not called kvtrain"):
        kvtrain.create(timeout=2)
    with pytest.warns(UserWarning, match="takes no part"), kvtrain.create("local") as kv:
        assert kv.num_workers == 1


def test_the_command_refuses_to_be_several_jobs_under_torchrun():
    variables = os.environ | {"RANK": "0", "WORLD_SIZE": "2"}
    result = run(PROGRAM, "bench", "dense", env=variables, check=False)
    assert (result.returncode, "each process would work alone" in result.stderr) == (2, True)
