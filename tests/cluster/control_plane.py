"""Kubernetes' real control plane on loopback, and a stand-in for its kubelet."""

import base64
import contextlib
import json
import os
import re
import secrets
import ssl
import urllib.request

from hosts import HEAD, Host, Process, eventually, run, set_name

SERVER = "https://127.0.0.1:6443"


class ControlPlane(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.env = {"KUBECONFIG": str(folder / "config")}
        self._token = secrets.token_hex(16)

    def start(self):
        folder = self.folder
        key, certificate = folder / "key", folder / "certificate"
        subject = ("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
        files = ("-keyout", key, "-out", certificate)
        run("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *subject, *files)
        self._tls = ssl.create_default_context(cafile=certificate)
        (folder / "tokens").write_text(f"{self._token},admin,admin,system:masters\n")
        cluster = {"server": SERVER, "certificate-authority": str(certificate)}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "config").write_text(json.dumps(config))
        (folder / "config").chmod(0o600)

        self.enter_context(Process("etcd", "--data-dir", folder / "etcd"))
        api_server = Process(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            "--bind-address=127.0.0.1",
            f"--advertise-address={HEAD}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={folder}/tokens",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--service-account-issuer={SERVER}",
            "--service-cluster-ip-range=10.78.0.0/24",
        )
        self.enter_context(api_server)
        eventually(self._is_ready)
        controllers = "--controllers=job,deployment,replicaset,serviceaccount,garbagecollector"
        flags = ("--kubeconfig", folder / "config", "--leader-elect=false", "--secure-port=0")
        self.enter_context(Process("kube-controller-manager", controllers, *flags))

    def _is_ready(self):
        with contextlib.suppress(OSError):
            return self.call("/api/v1/namespaces/default")

    def call(self, path, patch=None):
        request = urllib.request.Request(
            SERVER + path,
            data=patch and json.dumps(patch).encode(),
            method="PATCH" if patch else "GET",
            headers={
                "Authorization": f"Bearer {self._token}",
                "Content-Type": "application/merge-patch+json",
            },
        )
        with urllib.request.urlopen(request, context=self._tls, timeout=60) as response:
            return json.load(response)

    def run(self, *command, **options):
        return run(*command, env=self.env, **options)


def expand(word, env):
    """As Kubernetes treats a command's words."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda at: env.get(at[1], at[0]) if at[1] else "$", word)


class Kubelet(contextlib.ExitStack):
    """Runs each pod's command on a new test host, as its user and with its variables and volumes.

    The programs are this machine's, since there is no image, and so are the scratch folders.
    """

    def __init__(self, plane, namespace, folder):
        super().__init__()
        self._plane = plane
        self._api = f"/api/v1/namespaces/{namespace}"
        self._folder = folder
        self._running = {}
        # The host and process of each pod so far, under its host name.
        self.started = {}

    def claim(self, name):
        return self._folder / "claims" / name

    def step(self, before_start=lambda host: None):
        for pod in self._plane.call(f"{self._api}/pods")["items"]:
            name = pod["metadata"]["name"]
            if pod["status"]["phase"] == "Pending":
                self._start(pod, before_start)
            elif name in self._running and (code := self._running[name].poll()) is not None:
                del self._running[name]
                ended = {"terminated": {"exitCode": code if code >= 0 else 128 - code}}
                container = {"name": pod["spec"]["containers"][0]["name"], "state": ended}
                phase = "Failed" if code else "Succeeded"
                self._report(name, {"phase": phase, "containerStatuses": [container]})

    def _report(self, name, status):
        self._plane.call(f"{self._api}/pods/{name}/status", {"status": status})

    def _start(self, pod, before_start):
        spec = pod["spec"]
        (container,) = spec["containers"]
        host = self.enter_context(Host(spec.get("hostname", container["name"])))
        if "subdomain" in spec:
            service = self._plane.call(f"{self._api}/services/{spec['subdomain']}")["spec"]
            assert service["clusterIP"] == "None"
            assert service["selector"].items() <= pod["metadata"]["labels"].items()
            set_name(f"{spec['hostname']}.{spec['subdomain']}", host.address)

        fields = {"status.podIP": host.address}
        for kind in ("annotations", "labels"):
            fields |= {f"metadata.{kind}['{k}']": v for k, v in pod["metadata"][kind].items()}
        env = {}
        for variable in container.get("env", []):
            field = variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
            env[variable["name"]] = fields[field] if field else expand(variable["value"], env)
        user = spec["securityContext"]
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in container["volumeMounts"]:
            if source := self._fill(volumes[mount["name"]], user["fsGroup"]):
                access = "--read-only" if mount.get("readOnly") else "--rw"
                host.run("mount", "--mkdir", "--bind", access, source, mount["mountPath"])

        before_start(host)
        identity = (f"--reuid={user['runAsUser']}", f"--regid={user['runAsGroup']}")
        command = [expand(word, env) for word in container["command"]]
        process = host.start("setpriv", *identity, "--clear-groups", *command, env=env)
        self._running[pod["metadata"]["name"]] = self.enter_context(process)
        self.started.setdefault(host.name, []).append((host, process))
        self._report(pod["metadata"]["name"], {"phase": "Running", "podIP": host.address})

    def _fill(self, volume, group):
        if claim := volume.get("persistentVolumeClaim"):
            self._plane.call(f"{self._api}/persistentvolumeclaims/{claim['claimName']}")
            folder = self.claim(claim["claimName"])
            folder.mkdir(parents=True, exist_ok=True)
            os.chown(folder, 0, group)
            folder.chmod(0o2770)
            return folder
        if secret := volume.get("secret"):
            folder = self._folder / secrets.token_hex(4)
            folder.mkdir()
            stored = self._plane.call(f"{self._api}/secrets/{secret['secretName']}")
            for key, value in stored["data"].items():
                (folder / key).write_bytes(base64.b64decode(value))
                os.chown(folder / key, 0, group)
                (folder / key).chmod(secret["defaultMode"])
            return folder
        return None
