"""Roles that are started by hand, on hosts whose names and links are not to be relied on."""

import contextlib
import re
import time

from hosts import Process, eventually, new_address, run, set_name
from watching import await_status, node

SECRET = {"KVTRAIN_SECRET": "the secret of these tests"}


def test_names_that_resolve_late_and_later_change(hosts, tmp_path):
    env = SECRET | {"KVTRAIN_SCHEDULER": "boss:9091", "KVTRAIN_TIMEOUT": "60"}
    moves = {"boss": hosts[0], "store": hosts[1]}
    first = {name: new_address() for name in moves}
    for name, host in moves.items():
        host.run("ip", "addr", "add", f"{first[name]}/24", "dev", "eth0")
    shape = ("--workers=1", "--servers=1", "--job-dir", tmp_path)
    with (
        hosts[0].start("kvtrain", "scheduler", *shape, "--bind=0.0.0.0", env=env) as scheduler,
        hosts[1].start(
            "kvtrain", "server", "--bind=0.0.0.0", "--advertise=store", env=env
        ) as server,
        hosts[2].start("counting_worker", 1, tmp_path / "gate", env=env) as worker,
    ):
        time.sleep(10)
        assert worker.poll() is None
        set_name("boss", first["boss"])
        eventually(lambda: "running" in run("kvtrain", "status", env=env).stdout)
        set_name("store", first["store"])
        await_status(tmp_path, env=SECRET)

        for name, host in moves.items():
            host.run("ip", "addr", "del", f"{first[name]}/24", "dev", "eth0")
            set_name(name, host.address)
        step = node(await_status(tmp_path, env=SECRET), "worker", 0)["step"]
        await_status(tmp_path, lambda job: node(job, "worker", 0)["step"] > step + 200, env=SECRET)
        (tmp_path / "gate").touch()
        for process in (worker, server, scheduler):
            process.succeeds()


def test_a_transfer_of_five_liveness_periods_kills_nobody(hosts):
    liveness = 2
    megabytes = 16
    env = SECRET | {"KVTRAIN_SCHEDULER": "ash:9091", "KVTRAIN_TIMEOUT": str(2 * liveness)}
    bench = ("kvtrain", "bench", "dense", "--keys=1", "--rounds=1", f"--values={megabytes << 18}")
    with contextlib.ExitStack() as stack:
        with hosts[2].throttled("8mbit") as sent:
            roles = [
                hosts[0].start("kvtrain", "scheduler", "-n", 1, "-s", 1, "--bind=auto", env=env),
                hosts[1].start("kvtrain", "server", "--bind=auto", env=env),
                hosts[2].start(*bench, env=env),
            ]
            for role in roles:
                stack.enter_context(role)
            eventually(lambda: sent() > 100_000)
            time.sleep(5 * liveness)
            assert 2_000_000 < sent() < megabytes << 20, "the first value should be on its way"
        for role in roles:
            role.succeeds()


def test_a_stranger_on_another_host_can_do_nothing(hosts, tmp_path):
    place = {"KVTRAIN_SCHEDULER": "ash:9091"}
    env = SECRET | place
    shape = ("-n", 1, "-s", 1, "--bind=auto", "--job-dir", tmp_path)
    with (
        hosts[0].start("kvtrain", "scheduler", *shape, env=env) as scheduler,
        hosts[1].start("kvtrain", "server", "--bind=auto", env=env),
    ):
        for secret, message in (("of another job", "secret is wrong"), ("", "needs the job's")):
            for command in (("kvtrain", "status"), ("counting_worker", 1)):
                result = hosts[2].run(*command, env=place | {"KVTRAIN_SECRET": secret}, check=False)
                assert result.returncode != 0
                assert message in result.stderr
        assert hosts[2].run("counting_worker", 7, env=env).stdout == "counted 7 rounds\n"
        scheduler.succeeds()


def test_ps_lites_variables_and_a_secret_run_a_job_across_hosts(hosts):
    env = {
        "DMLC_PS_ROOT_URI": "ash",
        "DMLC_PS_ROOT_PORT": "9092",
        "DMLC_NUM_WORKER": "2",
        "DMLC_NUM_SERVER": "3",
    }
    bench = ("kvtrain", "bench", "dense", "--values=1000", "--rounds=2")
    refused = hosts[0].run(*bench, env=env | {"DMLC_ROLE": "scheduler"}, check=False)
    assert "give the job a KVTRAIN_SECRET" in refused.stderr
    places = [
        (hosts[0], {"DMLC_ROLE": "scheduler"}),
        (hosts[0], {"DMLC_ROLE": "server"}),
        (hosts[1], {"DMLC_ROLE": "server", "DMLC_INTERFACE": "eth0"}),
        (hosts[2], {"DMLC_ROLE": "server", "DMLC_NODE_HOST": "cedar"}),
        (hosts[1], {"DMLC_ROLE": "worker", "DMLC_WORKER_ID": "1"}),
        (hosts[2], {"DMLC_ROLE": "worker", "DMLC_WORKER_ID": "0"}),
    ]
    with contextlib.ExitStack() as stack:
        roles = [
            stack.enter_context(at.start(*bench, env=SECRET | env | own)) for at, own in places
        ]
        for role in roles:
            role.succeeds()
    listening = [re.search("listening on (.*):", role.output)[1] for role in roles[1:4]]
    assert listening == [hosts[0].address, hosts[1].address, "cedar"]
    assert [bool(role.output) for role in roles[4:]] == [False, True]


def test_64_workers_and_8_servers_count_100_rounds_exactly():
    with Process("kvtrain", "launch", "-n", 64, "-s", 8, "counting_worker", 100) as launcher:
        launcher.succeeds()
    assert sorted(launcher.output.splitlines()) == sorted(
        f"[worker {rank}] counted 100 rounds" for rank in range(64)
    )
    assert not re.search("counting_worker|kvtrain", run("ps", "-e", "-o", "comm").stdout)
