import contextlib
import urllib.error
import urllib.request

import pytest
import yaml
from control_plane import CHART
from hosts import ROOT, TRAINING, eventually, run
from kubeflow_trainer_api.models import JobsetV1alpha2JobSet
from kubelet import Kubelet, expand, host_name
from watching import assert_same_model, node, status

PLAIN = ROOT / "deploy/kubernetes"


def await_pods(plane, namespace, count):
    return eventually(lambda: len(pods := plane.pods(namespace)) == count and pods)


def variables_of(spec):
    return {each["name"]: each.get("value") for each in spec["containers"][0]["env"]}


def code_of(url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        with urllib.request.urlopen(
            urllib.request.Request(url, None, headers), timeout=30
        ) as reply:
            return reply.status
    except urllib.error.HTTPError as error:
        return error.code


def test_the_plain_manifests_are_current_and_apply(plane):
    manifests = PLAIN / "kvtrain.yaml"
    assert run(PLAIN / "render.sh").stdout == manifests.read_text()
    plane.make_namespace("plain")
    assert plane.run("kubectl", "apply", "-n", "plain", "-f", manifests).stderr == ""
    await_pods(plane, "plain", 7)
    # The level is in force.
    bare = plane.run("kubectl", "run", "-n", "plain", "bare", "--image=none", check=False)
    assert "violates PodSecurity" in bare.stderr


def test_the_job_set_fits_its_schema_and_its_jobs_make_the_pods_that_it_names(plane):
    """The schema is the model that Kubeflow generates from JobSet's. No JobSet controller runs."""
    text = (PLAIN / "jobset.yaml").read_text()
    assert run(PLAIN / "render.sh", "jobset.yaml").stdout == text
    objects = list(yaml.safe_load_all(text))
    (job_set,) = [each for each in objects if each["kind"] == "JobSet"]
    assert job_set["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "user-queue"
    # The model checks types and required fields, and drops unknown ones.
    assert JobsetV1alpha2JobSet.from_dict(job_set).to_dict() == job_set

    objects.remove(job_set)
    for each in job_set["spec"]["replicatedJobs"]:
        metadata = {"name": f"kvtrain-{each['name']}-0"}
        job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata}
        objects.append(job | each["template"])
    plane.make_namespace("set")
    create = ("kubectl", "create", "-n", "set", "--validate=strict", "-f", "-")
    assert plane.run(*create, input=yaml.safe_dump_all(objects)).stderr == ""
    specs = {host_name(pod): pod["spec"] for pod in await_pods(plane, "set", 7)}
    env = variables_of(specs["kvtrain-worker-0-1"])
    assert env["KVTRAIN_SCHEDULER"] == "kvtrain-scheduler-0-0.kvtrain:9091"
    assert env["MASTER_ADDR"] == "kvtrain-worker-0-0.kvtrain"
    subdomain = job_set["spec"]["network"]["subdomain"]
    assert specs["kvtrain-scheduler-0-0"]["subdomain"] == subdomain == "kvtrain"


def test_options_reach_the_pods_and_words_stay_words(plane):
    words = ["sh", "-c", 'echo "$(POD_IP)" $$ \\ #: {a}', "", "two\nlines", "007"]
    peers = [{"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}]
    values = {
        "workers": {"count": 1, "gpus": 2, "command": words},
        "servers": {"count": 2, "antiAffinity": "preferred", "args": ["--server-memory=8GB"]},
        "networkPolicy": {"metricsFrom": peers},
    }
    values["servers"]["disk"] = {"emptyDir": {"sizeLimit": "1Gi"}}
    values["workers"]["env"] = [{"name": "OMP_NUM_THREADS", "value": "7"}]
    plane.install("options", values)
    specs = {host_name(pod): pod["spec"] for pod in await_pods(plane, "options", 5)}
    assert variables_of(specs["options-worker-0"])["OMP_NUM_THREADS"] == "7"
    (worker,) = specs["options-worker-0"]["containers"]
    assert [expand(word, {"POD_IP": "1"}) for word in worker["command"]] == words
    assert worker["resources"]["limits"] == {"nvidia.com/gpu": "2"}
    server = specs["options-server-1"]
    assert server["containers"][0]["command"][-1] == "--server-memory=8GB"
    assert "--server-disk=/srv/rows" in server["containers"][0]["command"]
    assert {"name": "rows", "emptyDir": {"sizeLimit": "1Gi"}} in server["volumes"]
    assert server["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
    policy = plane.call("/apis/networking.k8s.io/v1/namespaces/options/networkpolicies/options")
    assert policy["spec"]["ingress"][1]["from"] == peers

    secret = "/api/v1/namespaces/options/secrets/options"
    before = plane.call(secret)["data"]
    plane.upgrade("options")
    assert plane.call(secret)["data"] == before

    # The running scheduler would refuse such a worker, whose exit status would fail them all.
    refusal = plane.upgrade("options", "workers.count=2", check=False)
    assert "workers.maxCount (1)" in refusal.stderr
    refusal = plane.upgrade("options", "workers.count=2", "workers.maxCount=2", check=False)
    assert "immutable" in refusal.stderr
    workers = plane.call("/apis/batch/v1/namespaces/options/jobs/options-worker")
    assert workers["spec"]["completions"] == 1


def test_a_job_in_object_storage_has_no_volume(plane):
    storage = {"url": "s3://bucket/jobs/", "envSecret": "aws"}
    values = {"storage": storage, "serviceAccountName": "default", "serving": {"enabled": True}}
    plane.install("objects", values | {"reaper": {"enabled": False}})
    for pod in await_pods(plane, "objects", 8):
        (container,) = pod["spec"]["containers"]
        folder = "s3://bucket/jobs/objects"
        if container["name"] == "serve":
            assert f"--job-dir={folder}" in container["command"]
        else:
            assert {"name": "KVTRAIN_JOB_DIR", "value": folder} in container["env"]
        assert container["envFrom"] == [{"secretRef": {"name": "aws"}}]
        assert not any("persistentVolumeClaim" in volume for volume in pod["spec"]["volumes"])
    assert plane.call("/api/v1/namespaces/objects/persistentvolumeclaims")["items"] == []


@pytest.mark.parametrize(
    "value",
    [
        "servers.count=1",
        "workers.cuont=3",
        "job.minWorkers=9",
        "workers.maxCount=1",
        "servers.maxCount=2",
        "jobSet.queueName=a",
    ],
)
def test_wrong_values_are_refused(value):
    result = run("helm", "template", CHART, "--set", value, check=False)
    assert result.returncode != 0
    assert value.partition("=")[0].partition(".")[2] in result.stderr


def test_the_pods_train_and_serve_although_a_server_is_replaced_at_a_new_address(
    plane, local_model, tmp_path
):
    command = ["kvtrain", "train", *TRAINING]
    serving = {"enabled": True, "count": 1}
    plane.install("run", {"workers": {"count": 3, "command": command}, "serving": serving})
    env = {"KVTRAIN_SECRET": plane.secret("run", "run", "secret")}
    with Kubelet(plane, "run", tmp_path) as kubelet, contextlib.ExitStack() as brakes:
        folder = kubelet.claim("run") / "run"

        def brake(host):
            # Training must last until Kubernetes has made the new pod.
            if host.name == "run-worker-0":
                brakes.enter_context(host.throttled("1mbit"))

        def server_at_work():
            kubelet.step(brake)
            job = status(folder, env=env)
            if job and job["phase"] == "running" and node(job, "worker", 0)["step"] > 1:
                return node(job, "server", 1)["alive"] and node(job, "server", 1)

        first = eventually(server_at_work)
        for name in ("run-scheduler-0", "run-server-1"):
            assert code_of(f"http://{kubelet.started[name][0].host.address}:9092/metrics") == 200
        kubelet.started["run-server-1"][0].process.kill()
        second = eventually(
            lambda: (now := server_at_work()) and now["pid"] != first["pid"] and now
        )
        assert second["address"].split(":")[0] != first["address"].split(":")[0]
        brakes.close()

        def all_complete():
            kubelet.step()
            jobs = plane.call("/apis/batch/v1/namespaces/run/jobs")["items"]
            return [job["status"].get("completionTime") is not None for job in jobs] == [True] * 3

        eventually(all_complete, seconds=180)
        assert sum(map(len, kubelet.started.values())) == 10

        service = plane.call("/api/v1/namespaces/run/services/run-serve")["spec"]
        (pod,) = [
            pod
            for pod in plane.call("/api/v1/namespaces/run/pods")["items"]
            if service["selector"].items() <= pod["metadata"]["labels"].items()
        ]
        (container,) = pod["spec"]["containers"]
        ports = {port["name"]: port["containerPort"] for port in container["ports"]}
        urls = {name: f"http://{pod['status']['podIP']}:{port}" for name, port in ports.items()}
        for probe in container["livenessProbe"]["httpGet"], container["readinessProbe"]["httpGet"]:
            eventually(lambda probe=probe: code_of(urls[probe["port"]] + probe["path"]) == 200)
        assert code_of(urls["metrics"] + "/metrics") == 200
        metadata = urls[service["ports"][0]["targetPort"]] + "/v2"
        assert code_of(metadata) == 401
        assert code_of(metadata, plane.secret("run", "run-serve", "token")) == 200
    assert_same_model(folder, local_model)
