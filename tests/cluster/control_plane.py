"""Kubernetes' real control plane on the tests' own host."""

import base64
import contextlib
import json
import secrets
import ssl
import urllib.request

from hosts import HEAD, ROOT, Process, eventually, run

CHART = ROOT / "deploy/helm/kvtrain"
PORT = 6443
SERVER = f"https://{HEAD}:{PORT}"
CONTROLLERS = (
    "--controllers=job,deployment,replicaset,serviceaccount,garbagecollector,disruption,"
    "nodelifecycle,taint-eviction-controller",
    # The nodes send no heartbeats.
    "--node-startup-grace-period=24h",
)


class ControlPlane(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.env = {"KUBECONFIG": str(folder / "config")}
        self.certificate = folder / "certificate"
        self._token = secrets.token_hex(16)

    def start(self):
        folder = self.folder
        key, certificate = folder / "key", self.certificate
        subject = ("-subj", "/CN=test", "-addext", f"subjectAltName=IP:{HEAD}")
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
            f"--bind-address={HEAD}",
            "--authorization-mode=RBAC",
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
        flags = ("--kubeconfig", folder / "config", "--leader-elect=false", "--secure-port=0")
        self.enter_context(Process("kube-controller-manager", *CONTROLLERS, *flags))

    def _is_ready(self):
        with contextlib.suppress(OSError):
            return self.call("/api/v1/namespaces/default")

    def call(self, path, body=None, method=None):
        """A body is a patch, unless another method is named."""
        method = method or ("PATCH" if body else "GET")
        kind = "merge-patch+json" if method == "PATCH" else "json"
        request = urllib.request.Request(
            SERVER + path,
            data=body and json.dumps(body).encode(),
            method=method,
            headers={
                "Authorization": f"Bearer {self._token}",
                "Content-Type": f"application/{kind}",
            },
        )
        with urllib.request.urlopen(request, context=self._tls, timeout=60) as response:
            return json.load(response)

    def run(self, *command, **options):
        return run(*command, env=self.env, **options)

    def make_namespace(self, name):
        """It admits only pods of the `restricted` level."""
        modes = ("enforce", "warn")
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in modes}
        self.call("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}}, "POST")

    def install(self, name, values):
        """Installs the chart in a new namespace of the release's name."""
        self.make_namespace(name)
        text = json.dumps(values)
        result = self.run("helm", "install", name, CHART, "-n", name, "-f", "-", input=text)
        assert "PodSecurity" not in result.stderr

    def upgrade(self, name, *settings, **options):
        flags = [f"--set={each}" for each in settings]
        command = ("helm", "upgrade", name, CHART, "-n", name, "--reuse-values", *flags)
        return self.run(*command, **options)

    def pods(self, namespace):
        return self.call(f"/api/v1/namespaces/{namespace}/pods")["items"]

    def secret(self, namespace, name, key):
        stored = self.call(f"/api/v1/namespaces/{namespace}/secrets/{name}")["data"][key]
        return base64.b64decode(stored).decode()
