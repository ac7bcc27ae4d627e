import contextlib
import os
import re

import pytest
from hosts import PYTHON, ROOT, TRAINING, WORKER, Process, eventually, run
from watching import assert_same_model, await_status

CONFIG = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=ash,birch,cedar CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.fixture(scope="module")
def slurm(hosts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIG.format(folder=folder))
    (folder / "munge.key").write_bytes(os.urandom(32))
    (folder / "munge.key").chmod(0o600)
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        stack.enter_context(Process("munged", "-F", "-f", f"-S{folder}/munge.socket", *files))
        eventually((folder / "munge.socket").exists)
        stack.enter_context(Process("slurmctld", "-D"))
        for host in hosts:
            stack.enter_context(host.start("slurmd", "-D"))
        eventually(lambda: run("sinfo", "-h", "-o%D %t", check=False).stdout == "3 idle\n")
        yield


def test_the_sbatch_example_trains(slurm, hosts, local_model, tmp_path):
    script = ROOT / "deploy/slurm/train.sbatch"
    job = run("sbatch", "--parsable", "--nodes=3", script, *TRAINING, cwd=tmp_path).stdout.strip()
    eventually(lambda: not run("squeue", "-h").stdout, seconds=180)
    output = (tmp_path / f"slurm-{job}.out").read_text()
    assert "ExitCode=0:0" in run("scontrol", "show", "job", job).stdout, output
    assert_same_model(tmp_path / "runs" / job, local_model)
    assert hosts[2].address in (tmp_path / "runs" / job / "logs/server-2.log").read_text()


def test_a_killed_task_is_replaced_and_a_signal_to_the_batch_reaches_the_workers(slurm, tmp_path):
    launch = (
        "exec kvtrain launch --launcher slurm -n 2 -s 2 --replicas 2 --max-restarts 1 --job-dir . "
        "--env COUNT_HANDLES_SIGTERM=1 counting_worker 1 gate"
    )
    job = run("sbatch", "--parsable", "--nodes=2", "--wrap", launch, cwd=tmp_path).stdout.strip()
    victim = await_status(tmp_path)["nodes"][1]["pid"]
    os.kill(victim, 9)
    await_status(tmp_path, lambda job: job["nodes"][1]["pid"] != victim)
    run("scancel", "--batch", "--signal=TERM", job)
    eventually(lambda: not run("squeue", "-h").stdout)
    output = (tmp_path / f"slurm-{job}.out").read_text()
    assert re.search(rf"server 0 \(pid {victim} on ash\) was ended by signal 9", output)
    assert output.count("stopped after") == 2, output


def test_plain_srun_is_one_job_and_a_batch_script_is_alone(slurm, launched_result, tmp_path):
    python = f"{PYTHON} {WORKER}"
    steps = f"{python} && srun {python} && srun --nodes=1 --ntasks=3 --overcommit {python}"
    batch = ("sbatch", "--parsable", "--nodes=3", "--ntasks=3", "--wrap", steps)
    job = run(*batch, cwd=tmp_path).stdout.strip()
    eventually(lambda: not run("squeue", "-h").stdout, seconds=180)
    output = (tmp_path / f"slurm-{job}.out").read_text()
    assert "ExitCode=0:0" in run("scontrol", "show", "job", job).stdout, output
    alone, *results = re.findall(r"result (\S+) (\S+) (\S+)", output)
    assert alone[0] == "0/1"
    assert [each[2] for each in results] == [launched_result] * 6
    assert [len({*each[1].split(",")}) for each in results] == [3] * 3 + [1] * 3
