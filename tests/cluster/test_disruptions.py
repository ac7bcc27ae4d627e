"""One job of the chart goes through evictions, dead nodes and upgrades."""

import urllib.error
from pathlib import Path

import pytest
from hosts import eventually
from kubelet import Kubelet, host_name
from watching import status

VALUES = {
    # With no restarts, a disruption that Kubernetes counted as a failure would be final.
    "job": {"maxRestarts": 0, "graceSeconds": 5, "lostNodeSeconds": 0},
    "workers": {
        "maxCount": 3,
        "resources": {"requests": {"cpu": "1500m"}},
        "command": [
            "kvtrain",
            "train",
            "--train=/srv/jobs/data.libsvm",
            "--epochs=1000000",
            "--threads=1",
        ],
    },
}


def place(name):
    """Node 0 has the scheduler, node 1 the reaper, and node R the server and worker R."""
    return "1" if name == "reaper" else name[-1]


class LiveJob:
    def __init__(self, plane, kubelet):
        self.plane = plane
        self.kubelet = kubelet
        self.folder = kubelet.claim("live") / "live"
        self._env = {"KVTRAIN_SECRET": plane.secret("live", "live", "secret")}

    def wait(self, condition):
        def brake(host):
            # This leaves the cores to the control plane.
            if "worker" in host.name:
                host.throttle("1mbit")

        try:
            return eventually(lambda: self.kubelet.step(brake) or condition(), seconds=150)
        except AssertionError:
            print(self.plane.run("kubectl", "get", "pods", "-n", "live", "-o", "wide").stdout)
            print(status(self.folder, env=self._env))
            for name, containers in self.kubelet.started.items():
                print(name, *(each.process.output[-600:] for each in containers), sep="\n--\n")
            raise

    def counts(self):
        return {name: len(each) for name, each in self.kubelet.started.items()}

    def _whole(self, workers, servers):
        """The nodes that take part, if they are those of the latest pods and nothing moves."""
        scheduler = self.kubelet.started.get("live-scheduler-0")
        if not scheduler or scheduler[-1].process.poll() is not None:
            return None
        job = status(self.folder, "--timeout=1", env=self._env)
        if not job or job["phase"] != "running":
            return None
        nodes = {f"live-{n['role']}-{n['rank']}": n for n in job["nodes"] if n["alive"]}
        is_whole = (
            len(nodes) == 1 + workers + servers
            and job["exposed_partitions"] == job["moving_partitions"] == 0
            and all(n["pid"] == self.kubelet.started[k][-1].process.pid for k, n in nodes.items())
            and all(n["primaries"] for n in nodes.values() if n["role"] == "server")
        )
        return is_whole and nodes

    def await_training(self, workers=2, servers=3):
        """Waits until the job is whole, and every worker has taken more steps."""
        before = self.wait(lambda: self._whole(workers, servers))
        steps = {name: each["step"] for name, each in before.items() if each["role"] == "worker"}
        self.wait(
            lambda: (
                (now := self._whole(workers, servers))
                and all(now[name]["step"] > step for name, step in steps.items())
            )
        )

    def await_replacement(self, before, names):
        """Checks that the job went on, since no other pod has ended."""
        self.wait(lambda: all(self.counts()[name] > before[name] for name in names))
        self.await_training()
        assert self.counts() == before | {name: before[name] + 1 for name in names}
        for job in self.plane.call("/apis/batch/v1/namespaces/live/jobs")["items"]:
            assert not job["status"].get("failed")

    def evict(self, name):
        """Returns False if a disruption budget forbids it."""
        (pod,) = [
            each["metadata"]["name"]
            for each in self.plane.pods("live")
            if host_name(each) == name
            and each["status"]["phase"] == "Running"
            and "deletionTimestamp" not in each["metadata"]
        ]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        try:
            return self.plane.call(f"/api/v1/namespaces/live/pods/{pod}/eviction", eviction, "POST")
        except urllib.error.HTTPError as error:
            if error.code != 429:
                raise
            return False


@pytest.fixture(scope="module")
def job(plane, tmp_path_factory):
    plane.install("live", VALUES)
    with Kubelet(plane, "live", tmp_path_factory.mktemp("live"), place) as kubelet:
        kubelet.claim("live").mkdir(parents=True)
        (kubelet.claim("live") / "data.libsvm").write_text("1 1:1 3:1\n0 2:1 3:1\n" * 4000)
        made = LiveJob(plane, kubelet)
        made.await_training()
        yield made


def test_a_worker_has_the_launchers_variables(job):
    worker = job.kubelet.started["live-worker-1"][-1]
    entries = Path(f"/proc/{worker.process.pid}/environ").read_text().split("\0")
    expected = "RANK=1 LOCAL_RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=1 OMP_NUM_THREADS=2 HOME=/tmp"
    assert {*expected.split(), "MASTER_ADDR=live-worker-0.live", "MASTER_PORT=29500"} <= {*entries}
    first = worker.host.run("getent", "hosts", "live-worker-0.live").stdout.split()[0]
    assert first == job.kubelet.started["live-worker-0"][-1].host.address


@pytest.mark.parametrize("role", ["server", "worker", "scheduler"])
def test_an_evicted_pod_is_replaced_at_no_restart(job, role):
    name = f"live-{role}-0"
    before, evicted = job.counts(), job.kubelet.started[name][-1]
    budget = f"/apis/policy/v1/namespaces/live/poddisruptionbudgets/live-{role}"
    if role != "scheduler":
        job.wait(lambda: job.plane.call(budget)["status"]["disruptionsAllowed"] == 1)
    job.wait(lambda: job.evict(name))
    if role != "scheduler":
        assert not job.evict(f"live-{role}-1")
    job.await_replacement(before, [name])
    assert evicted.kill_time is not None


@pytest.mark.parametrize(("pod", "rank"), [("live-scheduler-0", 0), ("reaper", 1)])
def test_the_pods_of_a_dead_node_are_replaced_at_no_restart(job, pod, rank):
    before = job.counts()
    lost = job.kubelet.lose_node_of(pod)
    assert lost == {pod, f"live-server-{rank}", f"live-worker-{rank}"}
    job.await_replacement(before, lost)
    log = job.kubelet.started["reaper"][-1].process.output
    assert f"detached live-worker-{rank}-" in log


def test_the_processes_of_a_node_that_only_seems_dead_give_way(job):
    before = job.counts()
    old = {name: each[-1].process for name, each in job.kubelet.started.items()}
    lost = job.kubelet.lose_node_of("live-scheduler-0", keeps_running=True)
    job.await_replacement(before, lost)
    assert "another scheduler has taken over" in old["live-scheduler-0"].output
    for name in ("live-server-0", "live-worker-0"):
        assert old[name].wait(60) == 1, old[name].output


def test_an_upgrade_grows_and_shrinks_the_job(job):
    before = job.counts()
    job.plane.upgrade("live", "workers.count=3", "servers.count=5")
    job.await_training(workers=3, servers=5)
    job.plane.upgrade("live", "workers.count=2", "servers.count=3")
    job.await_training()
    added = ("live-worker-2", "live-server-3", "live-server-4")
    job.wait(lambda: all(job.kubelet.started[name][-1].process.poll() for name in added))
    assert job.counts() == before | dict.fromkeys(added, 1)


def test_a_job_whose_workers_all_get_sigterm_saves_and_resumes(job):
    before = job.counts()
    workers = ["live-worker-0", "live-worker-1"]
    for name in workers:
        job.kubelet.started[name][-1].process.terminate()
    servers = [f"live-server-{rank}" for rank in range(3)]
    job.await_replacement(before, ["live-scheduler-0", *servers, *workers])
    leader = job.kubelet.started["live-worker-0"][-1].process
    job.wait(lambda: "resuming at step" in leader.output)
