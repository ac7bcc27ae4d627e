"""The image of `make image`, running the commands that Helm renders from the chart."""

import base64
import contextlib
import csv
import gzip
import json
import os
import re
import tempfile
import urllib.request
from pathlib import Path

import pytest
from containers import bind, container, tmpfs
from hosts import FASHION, ROOT, Host, eventually, run, set_name

IMAGES = FASHION / "t10k-images-idx3-ubyte.gz"
PIXELS = 28 * 28


class Image:
    def __init__(self, archive, folder):
        buildah = ("buildah", "--storage-driver=vfs", "--root", folder)
        name = run(*buildah, "from", "--quiet", f"oci-archive:{archive}").stdout.strip()
        self.root = Path(run(*buildah, "mount", name).stdout.strip())
        self.config = json.loads(run(*buildah, "inspect", name).stdout)["OCIv1"]["config"]
        self.user = tuple(int(number) for number in self.config["User"].split(":"))

    def container(self, command, env=None, mounts=()):
        env = dict(variable.split("=", 1) for variable in self.config["Env"]) | (env or {})
        return container(self.root, command, env, self.user, mounts, self.config["WorkingDir"])

    def run(self, *arguments, **options):
        """As `docker run` does."""
        command = [*self.config["Entrypoint"], *(arguments or self.config["Cmd"])]
        return run(*self.container(command, **options)).stdout


class Release(contextlib.ExitStack):
    """Starts the pods of the rendered chart in the image, each on a test host."""

    def __init__(self, image, folder, values):
        super().__init__()
        self._image = image
        self._folder = folder
        chart = ROOT / "deploy/helm/kvtrain"
        text = run("helm", "template", "run", chart, "--values=-", input=json.dumps(values)).stdout
        as_json = ("patch", "--local", "--filename=-", "--type=merge", "--patch={}")
        lines = run("kubectl", *as_json, r"--output=jsonpath={@}{'\n'}", input=text).stdout
        objects = map(json.loads, lines.splitlines())
        self.objects = {(each["kind"], each["metadata"]["name"]): each for each in objects}

    def secret(self, name):
        data = self.objects["Secret", name]["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def claim(self, name):
        folder = self._folder / name
        folder.mkdir(exist_ok=True)
        os.chown(folder, 0, self._image.user[1])
        folder.chmod(0o2770)
        return folder

    def train(self):
        pods = [
            self.start(kind, name, index)[1]
            for (kind, name), job in self.objects.items()
            if kind == "Job"
            for index in range(job["spec"]["completions"])
        ]
        eventually(lambda: any(pod.poll() is not None for pod in pods), seconds=240)
        for pod in sorted(pods, key=lambda pod: pod.returncode is None):
            pod.succeeds()

    def start(self, kind, name, index=0):
        spec = self.objects[kind, name]["spec"]["template"]["spec"]
        (own,) = spec["containers"]
        user = spec["securityContext"]
        assert (user["runAsUser"], user["runAsGroup"]) == self._image.user
        host = self.enter_context(Host(f"{name}-{index}"))
        if "subdomain" in spec:
            set_name(f"{host.name}.{spec['subdomain']}", host.address)

        fields = {
            "status.podIP": host.address,
            "metadata.annotations['batch.kubernetes.io/job-completion-index']": str(index),
        }
        env = {}
        for variable in own.get("env", []):
            match variable:
                case {"value": value}:
                    env[variable["name"]] = expand(value, env)
                case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                    env[variable["name"]] = fields[path]
                case {"valueFrom": {"configMapKeyRef": {"name": source, "key": key}}}:
                    env[variable["name"]] = self.objects["ConfigMap", source]["data"][key]
                case {"valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}}}:
                    env[variable["name"]] = own["resources"]["requests"]["cpu"]
                case _:
                    pytest.fail(f"cannot set {variable}")
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        mounts = [self._mount(volumes[each["name"]], each) for each in own["volumeMounts"]]
        command = [expand(word, env) for word in own["command"]]
        return host, self.enter_context(host.start(*self._image.container(command, env, mounts)))

    def _mount(self, volume, mount):
        path = mount["mountPath"]
        match volume:
            case {"emptyDir": _}:
                return tmpfs(path)
            case {"persistentVolumeClaim": {"claimName": name}}:
                return bind(self.claim(name), path, writable=not mount.get("readOnly"))
            case {"secret": {"secretName": name, "defaultMode": mode}}:
                folder = Path(tempfile.mkdtemp(dir=self._folder))
                folder.chmod(0o755)
                for key, value in self.secret(name).items():
                    (folder / key).write_text(value)
                    os.chown(folder / key, 0, self._image.user[1])
                    (folder / key).chmod(mode)
                return bind(folder, path)
        pytest.fail(f"cannot mount {volume}")


def expand(word, env):
    """As Kubernetes treats a command's words."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda at: env.get(at[1], at[0]) if at[1] else "$", word)


def ask(host, token, path, body=None):
    """Returns the served model's answer, or None while there is none."""
    url, headers = f"http://{host.address}:8000{path}", {"Authorization": f"Bearer {token}"}
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers)
    with contextlib.suppress(OSError), urllib.request.urlopen(request, timeout=10) as reply:
        return json.load(reply)


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    return Image(ROOT / "dist/kvtrain-image.tar", tmp_path_factory.mktemp("image"))


def test_its_user_has_no_powers_and_cannot_write_to_the_root(image):
    script = "id -u; grep CapEff /proc/self/status; touch /var/tmp/file"
    result = run(*image.container(["sh", "-c", script]), check=False)
    assert result.stdout.split() == ["10001", "CapEff:", "0" * 16]
    assert "Read-only file system" in result.stderr


def test_without_arguments_it_lists_the_commands(image):
    assert {"train", "serve", "predict"} <= set(image.run().split())


def test_the_charts_default_job_trains_serves_and_predicts(image, tmp_path):
    labels = gzip.decompress((FASHION / "t10k-labels-idx1-ubyte.gz").read_bytes())[8:]
    pixels = gzip.decompress(IMAGES.read_bytes())[16:]
    rows = [list(pixels[row * PIXELS :][:PIXELS]) for row in range(100)]
    with Release(image, tmp_path, {"serving": {"enabled": True}}) as release:
        release.train()
        host, _ = release.start("Deployment", "run-serve")
        token = release.secret("run-serve")["token"]
        served = eventually(lambda: ask(host, token, "/predict", {"rows": rows}))["predictions"]
        job = [bind(release.claim("run") / "run", "/srv/job"), tmpfs("/tmp")]

    printed = image.run("predict", "--job-dir=/srv/job", f"--data={IMAGES}", mounts=job)
    predicted = [int(row["prediction"]) for row in csv.DictReader(printed.splitlines())]
    right = sum(one == other for one, other in zip(predicted, labels, strict=True))
    print(f"accuracy {right / len(labels)}")
    assert right > 0.85 * len(labels)
    assert [int(answer["prediction"]) for answer in served] == predicted[: len(rows)]


def test_the_chart_trains_on_parquet_and_serves_with_only_a_bucket(image, s3, tmp_path):
    write = """import sys, pyarrow as pa, pyarrow.parquet as pq
table = pa.table({"city": ["Lyon", "Oslo"] * 2000, "label": ["a", "b"] * 2000})
pq.write_table(table, sys.stdout.buffer)
"""
    encode = f"python -c '{write}' | base64"
    data = f"{s3.url}/cities.parquet"
    s3.put(data, base64.b64decode(run(*image.container(["sh", "-c", encode])).stdout))
    env = [{"name": name, "value": value} for name, value in s3.env.items()]
    values = {role: {"env": env} for role in ("scheduler", "servers", "workers", "serving")}
    values["workers"]["command"] = ["kvtrain", "train", f"--train={data}"]
    values["serving"]["enabled"] = True
    with Release(image, tmp_path, values | {"storage": {"url": s3.url}}) as release:
        release.train()
        host, _ = release.start("Deployment", "run-serve")
        token = release.secret("run-serve")["token"]
        rows = [{"city": "Lyon"}, {"city": "Oslo"}]
        served = eventually(lambda: ask(host, token, "/predict", {"rows": rows}))["predictions"]
    assert [answer["prediction"] for answer in served] == ["a", "b"]
