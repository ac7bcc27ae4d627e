import os
import re
import shutil
import signal

import pytest
from hosts import TRAINING, Process, eventually, run
from watching import assert_same_model, await_status, node, wiretap


def launch(hostfile, *arguments):
    return ("kvtrain", "launch", "--launcher=ssh", "-H", hostfile, *arguments)


def leftovers(hosts):
    lines = [line for host in hosts for line in host.processes().values()]
    return [line for line in lines if not line.startswith(("sshd", "sleep\0infinity"))]


def test_three_hosts_train_the_model_that_one_does(hosts, hostfile, local_model, tmp_path):
    job = tmp_path / "job"
    with wiretap(hosts[1]) as heard:
        command = launch(hostfile, "-n", 3, "-s", 3, "--job-dir", job)
        result = run(*command, "--", "kvtrain", "train", *TRAINING)
    assert_same_model(job, local_model)
    assert b"CURVE" in heard
    assert b"weight" not in heard
    assert result.stdout.startswith("[worker 0] ")
    for rank, host in enumerate(hosts):
        assert f"listening on {host.address}:" in (job / f"logs/server-{rank}.log").read_text()
    assert "accuracy" in (job / "logs/worker-0.log").read_text()
    assert not leftovers(hosts)


@pytest.mark.parametrize("insecure", [False, True])
def test_the_wire_shows_keys_only_in_an_insecure_job(hosts, hostfile, insecure):
    with wiretap(hosts[1]) as heard:
        run(*launch(hostfile, "-n", 2, f"--insecure={insecure}", "counting_worker", 5))
    assert (b"tally" in heard) == insecure


def test_arguments_and_variables_arrive_unchanged(hostfile, tmp_path):
    words = ["two words", "it's", '"$(id)" `id` \\', "", "*", "line\nbreak", "é;|&"]
    script = 'for word; do printf "<%s>" "$word"; done >$RANK; printf "<%s>" "$A" >>$RANK'
    script += "; echo $(hostname) $LOCAL_RANK/$LOCAL_WORLD_SIZE $MASTER_ADDR"
    command = launch(hostfile, "-n", 4, "--env", "A=x 'y'=$z\n", "--", "sh", "-c", script, "sh")
    result = run(*command, *words, cwd=tmp_path)
    assert (tmp_path / "3").read_text() == "".join(f"<{word}>" for word in [*words, "x 'y'=$z\n"])
    assert sorted(result.stdout.splitlines()) == [
        "[worker 0] ash 0/2 ash",
        "[worker 1] ash 1/2 ash",
        "[worker 2] birch 0/1 ash",
        "[worker 3] cedar 0/1 ash",
    ]


def test_the_working_folder_is_copied_to_every_host(hosts, hostfile, tmp_path):
    shutil.copy("/run/bin/kvtrain", tmp_path)
    (tmp_path / "my script").write_text("#!/bin/sh\npwd; echo *; readlink /proc/$PPID/exe\n")
    os.chmod(tmp_path / "my script", 0o755)
    target = "/srv/new/it's here"
    flags = ("-n", 3, "--sync-dst-dir", target, "--job-dir", "run [1]")
    result = run("./kvtrain", *launch(hostfile, *flags, "./my script")[1:], cwd=tmp_path)
    for rank in range(3):
        lines = re.findall(rf"\[worker {rank}\] (.*)", result.stdout)
        assert lines == [target, "hosts kvtrain my script", f"{target}/kvtrain"]


def test_the_first_failure_is_reported_with_its_last_lines(hosts, hostfile):
    script = "[ $RANK = 1 ] || exec counting_worker 1; echo out of luck >&2; exit 3"
    result = run(*launch(hostfile, "-n", 3, "--", "sh", "-c", script), check=False)
    assert result.returncode == 1
    assert re.search(
        r"error: worker 1 \(pid \d+ on birch\) exited with status 3; its last lines:\n"
        r"  out of luck\n$",
        result.stderr,
    )
    # A login may still be under way, whose agent ends when it finds the launcher gone.
    eventually(lambda: not leftovers(hosts), seconds=10)


def test_what_keeps_a_process_from_starting_is_named(hosts, hostfile, tmp_path):
    def refusal(*arguments):
        result = run(*launch(hostfile, "-n", 1, *arguments), check=False)
        assert result.returncode != 0
        return result.stderr

    assert "on ash: cannot run 'absent'" in refusal("absent")
    assert re.search("(?s)on ash.*/no/kvtrain", refusal("--remote-kvtrain=/no/kvtrain", "true"))
    # The same path is another folder there.
    (job := tmp_path / "unshared").mkdir()
    hosts[0].run("mount", "-t", "tmpfs", "tmpfs", job)
    assert "put it on a shared file system" in refusal("--job-dir", job, "true")
    hostfile.write_text("ash:23\n")
    assert re.search("(?s)on ash. could not be started: ssh .*refused", refusal("true"))


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_remote_outlives_the_launcher(hosts, hostfile, ending):
    script = "trap '' TERM; sleep 100 & echo ready; wait"
    with Process(*launch(hostfile, "-n", 3, "-s", 2, "--", "sh", "-c", script)) as launcher:
        eventually(lambda: launcher.output.count("ready") == 3)
        assert leftovers(hosts)
        launcher.send_signal(ending)
        assert launcher.wait(30) == -ending
        eventually(lambda: not leftovers(hosts), seconds=10)


def test_a_host_that_loses_the_launcher_ends_its_processes(hosts, hostfile):
    with Process(*launch(hostfile, "-n", 2, "--timeout=4", "sleep", 100)) as launcher:
        eventually(lambda: "sleep\x00100\0" in leftovers(hosts[1:]))
        with hosts[1].cut_off():
            launcher.kill()
            eventually(lambda: not leftovers(hosts), seconds=30)


def test_sigterm_reaches_remote_workers_and_no_command_line_has_the_secret(
    hosts, hostfile, tmp_path
):
    flags = ("-n", 3, "--job-dir", tmp_path, "--env", "COUNT_HANDLES_SIGTERM=1")
    with Process(*launch(hostfile, *flags, "counting_worker", 1, "no gate")) as launcher:
        job = await_status(tmp_path)
        assert node(job, "worker", 2)["host"] == "cedar"
        secret = (tmp_path / "job.secret").read_text().strip()
        lines = run("ps", "-e", "-ww", "-o", "args").stdout
        assert "kvtrain agent" in lines
        assert secret not in lines
        launcher.terminate()
        assert launcher.wait(30) == -signal.SIGTERM
    assert launcher.output.count("stopped after") == 3
    assert not any(secret in log.read_text() for log in tmp_path.glob("logs/*"))


def test_a_job_survives_a_servers_host_being_cut_off_and_coming_back(hosts, hostfile, tmp_path):
    flags = ("-n", 2, "-s", 3, "--replicas=2", "--max-restarts=3", "--timeout=8")
    worker = ("counting_worker", 1, tmp_path / "gate")
    with Process(*launch(hostfile, *flags, "--job-dir", tmp_path, *worker)) as launcher:
        before = node(await_status(tmp_path), "server", 2)
        assert before["host"] == "cedar"
        with hosts[2].cut_off():
            job = await_status(tmp_path, lambda job: node(job, "server", 2)["lost"])
            step = node(job, "worker", 0)["step"]
            await_status(tmp_path, lambda job: node(job, "worker", 0)["step"] > step + 10)

        def is_back(job):
            server = node(job, "server", 2)
            return server["alive"] and server["pid"] != before["pid"]

        await_status(tmp_path, lambda job: is_back(job) and job["exposed_partitions"] == 0)
        (tmp_path / "gate").touch()
        launcher.succeeds()
    assert re.search(r"server 2 \(pid \d+ on cedar\) .*starting it again", launcher.output)
    eventually(lambda: not leftovers(hosts), seconds=30)
