import base64
import contextlib
import json
import urllib.error
import urllib.request

import pytest
from control_plane import ControlPlane, Kubelet, expand
from hosts import ROOT, TRAINING, eventually, run
from watching import assert_same_model, node, status

CHART = ROOT / "deploy/helm/kvtrain"


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("kubernetes")) as made:
        made.start()
        yield made


def restricted_namespace(plane, name):
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    namespace = {"apiVersion": "v1", "kind": "Namespace"}
    text = json.dumps(namespace | {"metadata": {"name": name, "labels": labels}})
    plane.run("kubectl", "create", "-f", "-", input=text)


def install(plane, name, values):
    restricted_namespace(plane, name)
    result = plane.run(
        "helm", "install", name, CHART, "-n", name, "-f", "-", input=json.dumps(values)
    )
    assert "PodSecurity" not in result.stderr


def await_pods(plane, namespace, count):
    path = f"/api/v1/namespaces/{namespace}/pods"
    return eventually(lambda: len(pods := plane.call(path)["items"]) == count and pods)


def code_of(url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        with urllib.request.urlopen(
            urllib.request.Request(url, None, headers), timeout=30
        ) as reply:
            return reply.status
    except urllib.error.HTTPError as error:
        return error.code


def secret_in(plane, namespace, name, key):
    stored = plane.call(f"/api/v1/namespaces/{namespace}/secrets/{name}")["data"][key]
    return base64.b64decode(stored).decode()


def test_the_plain_manifests_are_current_and_apply(plane):
    manifests = ROOT / "deploy/kubernetes/kvtrain.yaml"
    assert run(ROOT / "deploy/kubernetes/render.sh").stdout == manifests.read_text()
    restricted_namespace(plane, "plain")
    assert plane.run("kubectl", "apply", "-n", "plain", "-f", manifests).stderr == ""
    await_pods(plane, "plain", 6)
    # The level is in force.
    bare = plane.run("kubectl", "run", "-n", "plain", "bare", "--image=none", check=False)
    assert "violates PodSecurity" in bare.stderr


def test_options_reach_the_pods_and_words_stay_words(plane):
    words = ["sh", "-c", 'echo "$(POD_IP)" $$ \\ #: {a}', "", "two\nlines", "007"]
    peers = [{"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}]
    values = {
        "workers": {"count": 1, "gpus": 2, "command": words},
        "servers": {"count": 2, "antiAffinity": "preferred", "args": ["--server-memory=8GB"]},
        "networkPolicy": {"metricsFrom": peers},
    }
    values["servers"]["disk"] = {"emptyDir": {"sizeLimit": "1Gi"}}
    install(plane, "options", values)
    specs = {pod["spec"]["hostname"]: pod["spec"] for pod in await_pods(plane, "options", 4)}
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
    plane.run("helm", "upgrade", "options", CHART, "-n", "options", "--reuse-values")
    assert plane.call(secret)["data"] == before


def test_a_job_in_object_storage_has_no_volume(plane):
    storage = {"url": "s3://bucket/jobs/", "envSecret": "aws"}
    values = {"storage": storage, "serviceAccountName": "default", "serving": {"enabled": True}}
    install(plane, "objects", values)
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


@pytest.mark.parametrize("value", ["servers.count=1", "workers.cuont=3", "job.minWorkers=9"])
def test_wrong_values_are_refused(value):
    result = run("helm", "template", CHART, "--set", value, check=False)
    assert result.returncode != 0
    assert value.partition("=")[0].partition(".")[2] in result.stderr


def test_the_pods_train_and_serve_although_a_server_is_replaced_at_a_new_address(
    plane, local_model, tmp_path
):
    command = ["kvtrain", "train", *TRAINING]
    serving = {"enabled": True, "count": 1}
    install(plane, "run", {"workers": {"count": 3, "command": command}, "serving": serving})
    env = {"KVTRAIN_SECRET": secret_in(plane, "run", "run", "secret")}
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
            assert code_of(f"http://{kubelet.started[name][0][0].address}:9092/metrics") == 200
        kubelet.started["run-server-1"][0][1].kill()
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
        assert sum(map(len, kubelet.started.values())) == 9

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
        assert code_of(metadata, secret_in(plane, "run", "run-serve", "token")) == 200
    assert_same_model(folder, local_model)
