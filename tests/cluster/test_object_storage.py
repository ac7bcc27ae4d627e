"""Hosts that have no folder in common, and a bucket."""

import contextlib
import os
import signal

from hosts import FASHION, ROOT, TRAINING, Process, eventually, run
from test_ssh import leftovers
from watching import await_status

BUCKET = "s3://bucket/two-hosts"
JOB = f"{BUCKET}/job"


@contextlib.contextmanager
def own_disks(hosts):
    """Makes what the hosts have in common read-only, and gives each some temporary folders."""
    shared = ("/", "/run", "/tmp", "/var/tmp", ROOT)
    mounts = {run("stat", "--format=%m", path).stdout.strip() for path in shared}
    own = ("/srv", "/dev/shm")
    with contextlib.ExitStack() as undo:
        for host in hosts:
            for folder in own:
                host.run("mount", "-t", "tmpfs", "tmpfs", folder)
                undo.callback(host.run, "umount", "--lazy", folder)
            for mount in mounts:
                host.run("mount", "-o", "remount,bind,ro", mount)
                undo.callback(host.run, "mount", "-o", "remount,bind,rw", mount)
            assert host.run("find", *shared, "-maxdepth", 0, "-writable").stdout == ""
        yield


def test_two_hosts_train_lose_everything_resume_and_export(hosts, s3, local_model, tmp_path):
    for path in FASHION.glob("*.gz"):
        s3.put(f"{BUCKET}/data/{path.name}", path.read_bytes())
    training = [word.replace(str(FASHION), f"{BUCKET}/data") for word in TRAINING]
    (tmp_path / "hosts").write_text("ash\nbirch\n")
    launch = ("kvtrain", "launch", "-H", tmp_path / "hosts", "-n", 3, "--job-dir", JOB)
    launch += ("--env", "TMPDIR=/srv")
    train = ("--", "kvtrain", "train", *training, "--checkpoint-every=20", "--resume")
    pair = hosts[:2]

    with own_disks(pair), pair[0].throttled("8mbit"):
        with Process(*launch, "-s", 2, *train, env=s3.env, cwd="/srv") as launcher:
            await_status(JOB, env=s3.env)
            eventually(lambda: any(key.endswith("manifest.json") for key in s3.keys(JOB)))
            lines = run("ps", "-e", "-ww", "-o", "args").stdout
            assert s3.env["AWS_SECRET_ACCESS_KEY"] not in lines
            for host in pair:
                for pid, line in host.processes().items():
                    if "kvtrain" in line:
                        with contextlib.suppress(ProcessLookupError):
                            os.kill(pid, signal.SIGKILL)
            launcher.kill()
        eventually(lambda: not leftovers(pair))
    assert "model.safetensors" not in s3.keys(JOB)
    assert any(key.startswith(".kvtrain.leases/") for key in s3.keys(JOB))

    # In a new space of process ids, this launcher cannot tell that the leases' holders are dead.
    elsewhere = ("unshare", "--pid", "--fork", "--mount-proc")
    with own_disks(pair):
        resumed = run(*elsewhere, *launch, "-s", 3, *train, env=s3.env, cwd="/srv")
        exported = f"{BUCKET}/exported.safetensors"
        export = ("kvtrain", "checkpoint", "export", f"{JOB}/checkpoints", "--out", exported)
        pair[1].run("env", "TMPDIR=/srv", *export, env=s3.env)
        data = f"--data={BUCKET}/data/t10k-images-idx3-ubyte.gz"
        predict = ("env", "TMPDIR=/srv", "kvtrain", "predict", "--job-dir", JOB, data)
        predicted = pair[0].run(*predict, env=s3.env)
    assert "resuming" in resumed.stdout
    assert s3.get(f"{JOB}/model.safetensors") == s3.get(exported) == local_model
    assert len(predicted.stdout.splitlines()) == 10_001


def test_a_host_with_another_store_is_named(hosts, hostfile, s3):
    flags = ("-n", 1, "--job-dir", f"{BUCKET}/refused", "--env-worker=AWS_SECRET_ACCESS_KEY=wrong")
    result = run("kvtrain", "launch", "-H", hostfile, *flags, "true", env=s3.env, check=False)
    assert result.returncode == 2
    assert "on ash: cannot read s3://" in result.stderr
    assert "check the AWS credentials" in result.stderr


def test_credentials_stay_here_unless_the_job_names_a_bucket(hosts, hostfile, s3):
    command = ("kvtrain", "launch", "-H", hostfile, "-n", 1, "--", "sh", "-c")
    show = "echo key=$AWS_ACCESS_KEY_ID"
    assert run(*command, show, env=s3.env).stdout == "[worker 0] key=\n"
    assert run(*command, show, BUCKET, env=s3.env).stdout == "[worker 0] key=test-key\n"
