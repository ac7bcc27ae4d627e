"""torchrun on two hosts, with no scheduler named."""

import contextlib
import os
import re
import signal

from hosts import PYTHON, WORKER, eventually

# The hosts share the machine's cores.
VARIABLES = {"OMP_NUM_THREADS": "1"}


def torchrun(host, *arguments):
    return host.start(
        PYTHON, "-m", "torch.distributed.run", "--nnodes=2", *arguments, env=VARIABLES
    )


def roles_on(host):
    commands = (each.split("\0") for each in host.processes().values())
    return sorted(words[1] for words in commands if words[0].endswith("/kvtrain"))


def test_two_hosts_give_the_bits_of_kvtrain_launch(hosts, launched_result):
    ash, birch, _ = hosts
    # The first host knows itself by a loopback address, as under Debian's /etc/hosts.
    with (
        torchrun(
            ash, "--nproc-per-node=2", "--node-rank=0", "--master-addr=localhost", WORKER
        ) as first,
        torchrun(
            birch, "--nproc-per-node=1", "--node-rank=1", "--master-addr=ash", WORKER
        ) as second,
    ):
        first.succeeds()
        second.succeeds()
    results = re.findall(r"result (.*)", first.output + second.output)
    assert sorted(results) == [f"{rank}/3 ash,ash,birch {launched_result}" for rank in range(3)]
    assert roles_on(ash) == roles_on(birch) == []


def test_a_killed_worker_takes_its_server_along_and_the_job_resumes(hosts, tmp_path):
    (tmp_path / "worker.py").write_text(
        "import os, time, numpy, kvtrain\n"
        "kv = kvtrain.create(timeout=60)\n"
        "kv.set_optimizer(kvtrain.optim.SGD(lr=1))\n"
        "kv.init('w', numpy.zeros(1))\n"
        f"if kv.resume('{tmp_path}/checkpoints') is None:\n"
        "    kv.pushpull('w', numpy.ones(1))\n"
        f"    kv.save('{tmp_path}/checkpoints', extra=True)\n"
        "    print('saved by', os.getpid(), flush=True)\n"
        "    while True:\n"
        "        kv.pushpull('w', numpy.ones(1))\n"
        "        time.sleep(0.1)\n"
        "print('resumed at', kv.pull('w').item())\n"
    )
    flags = ["--max-restarts=2", "--rdzv-backend=c10d", "--rdzv-endpoint=ash", "--rdzv-id=test"]
    with contextlib.ExitStack() as stack:
        agents = [
            stack.enter_context(torchrun(host, *flags, tmp_path / "worker.py"))
            for host in hosts[:2]
        ]
        eventually(lambda: all("saved by" in agent.output for agent in agents))
        assert sorted(map(roles_on, hosts[:2])) == [["scheduler", "server"], ["server"]]
        assert hosts[1].address in hosts[1].run("ss", "-Hltn").stdout
        os.kill(int(re.search(r"saved by (\d+)", agents[0].output)[1]), signal.SIGKILL)
        for agent in agents:
            agent.succeeds()
            assert "resumed at -2.0" in agent.output
    assert roles_on(hosts[0]) == roles_on(hosts[1]) == []
