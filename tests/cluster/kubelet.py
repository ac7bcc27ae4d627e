"""A stand-in for the kubelets, the pod scheduler and the DNS of a cluster."""

import base64
import collections
import contextlib
import math
import os
import re
import secrets
import socket
import time
import urllib.error
import urllib.request
from dataclasses import dataclass

from control_plane import PORT
from hosts import HEAD, Host, Process, run, set_name


def expand(word, env):
    """As Kubernetes treats a command's words."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda at: env.get(at[1], at[0]) if at[1] else "$", word)


def host_name(pod):
    return pod["spec"].get("hostname", pod["spec"]["containers"][0]["name"])


@dataclass
class Container:
    host: Host
    process: Process
    node: str
    is_ready: bool = False
    # Set once it has been sent SIGTERM.
    kill_time: float | None = None


class Kubelet(contextlib.ExitStack):
    """Runs each pod's command on a new test host, as its user and with its variables and volumes.

    The programs are this machine's, since there is no image, and so are the scratch folders.
    `place` maps a pod's host name to its node's.
    """

    def __init__(self, plane, namespace, folder, place=lambda name: name):
        super().__init__()
        self._plane = plane
        self._namespace = namespace
        self._api = f"/api/v1/namespaces/{namespace}"
        self._folder = folder
        self._place = place
        self._nodes = set()
        self._lost_nodes = set()
        self._running = {}
        # The container of each pod so far, under its host name.
        self.started = collections.defaultdict(list)

    def claim(self, name):
        return self._folder / "claims" / name

    def step(self, before_start=lambda host: None):
        pods = self._plane.pods(self._namespace)
        for pod in pods:
            if pod["spec"].get("nodeName") in self._lost_nodes:
                continue
            if pod["metadata"]["name"] in self._running:
                self._tend(pod)
            elif "deletionTimestamp" in pod["metadata"]:
                self._remove(pod)
            elif pod["status"]["phase"] == "Pending":
                self._start(pod, pods, before_start)

    def lose_node_of(self, name, keeps_running=False):
        """Kubernetes hears no more of the node. Returns the host names of the pods that it had."""
        node = self.started[name][-1].node
        self._lost_nodes.add(node)
        lost = [each for each in self._running.values() if each.node == node]
        for container in [] if keeps_running else lost:
            self._unplug(container)
            container.process.kill()
        # The node controller would add this after 50 s.
        taint = {"key": "node.kubernetes.io/unreachable", "effect": "NoExecute"}
        self._plane.call(f"/api/v1/nodes/{node}", {"spec": {"taints": [taint]}})
        return {each.host.name for each in lost}

    def _unplug(self, container):
        run("ip", "link", "set", "dev", container.host.link, "down")

    def _report(self, pod, status):
        self._plane.call(f"{self._api}/pods/{pod['metadata']['name']}/status", {"status": status})

    def _remove(self, pod):
        path = f"{self._api}/pods/{pod['metadata']['name']}?gracePeriodSeconds=0"
        try:
            self._plane.call(path, method="DELETE")
        except urllib.error.HTTPError as error:
            if error.code != 404:
                raise

    def _tend(self, pod):
        name = pod["metadata"]["name"]
        container = self._running[name]
        if (code := container.process.poll()) is not None:
            del self._running[name]
            self._unplug(container)
            # With no finishing time, the Job controller's delay counts from the pod's creation.
            ended = {"terminated": {"exitCode": code if code >= 0 else 128 - code}}
            statuses = [{"name": pod["spec"]["containers"][0]["name"], "state": ended}]
            phase = "Failed" if code else "Succeeded"
            self._report(pod, {"phase": phase, "containerStatuses": statuses})
        elif "deletionTimestamp" not in pod["metadata"]:
            if (is_ready := self._probe(pod, container)) != container.is_ready:
                container.is_ready = is_ready
                self._set_ready(pod, is_ready)
        elif container.kill_time is None:
            container.kill_time = time.monotonic() + pod["metadata"]["deletionGracePeriodSeconds"]
            container.process.terminate()
        elif time.monotonic() > container.kill_time:
            container.process.kill()

    def _set_ready(self, pod, is_ready):
        others = [each for each in pod["status"].get("conditions", []) if each["type"] != "Ready"]
        self._report(pod, {"conditions": [*others, {"type": "Ready", "status": str(is_ready)}]})

    def _probe(self, pod, container):
        (spec,) = pod["spec"]["containers"]
        if not (probe := spec.get("readinessProbe")):
            return True
        action = probe.get("httpGet") or probe["tcpSocket"]
        (port,) = [
            each["containerPort"] for each in spec["ports"] if each["name"] == action["port"]
        ]
        address = container.host.address
        with contextlib.suppress(OSError):
            if "path" in action:
                urllib.request.urlopen(f"http://{address}:{port}{action['path']}", None, 5).close()
            else:
                socket.create_connection((address, port), 5).close()
            return True
        return False

    def _bind(self, pod):
        node = f"{self._namespace}-{self._place(host_name(pod))}"
        while node in self._lost_nodes:
            node += "x"
        if node not in self._nodes:
            self._nodes.add(node)
            self._plane.call("/api/v1/nodes", {"metadata": {"name": node}}, "POST")
        name = pod["metadata"]["name"]
        binding = {"metadata": {"name": name}, "target": {"name": node}}
        self._plane.call(f"{self._api}/pods/{name}/binding", binding, "POST")
        return node

    def _publish_name(self, pod, pods, address):
        subdomain = pod["spec"]["subdomain"]
        service = self._plane.call(f"{self._api}/services/{subdomain}")["spec"]
        assert service["clusterIP"] == "None"
        named = [
            each
            for each in pods
            if host_name(each) == host_name(pod)
            and service["selector"].items() <= each["metadata"].get("labels", {}).items()
            and each["status"]["phase"] in ("Pending", "Running")
        ]
        assert named == [pod], "the name must lead to this pod alone"
        set_name(f"{host_name(pod)}.{subdomain}", address)

    def _variables(self, pod, address):
        (container,) = pod["spec"]["containers"]
        fields = {"status.podIP": address}
        for kind in ("annotations", "labels"):
            given = pod["metadata"].get(kind, {})
            fields |= {f"metadata.{kind}['{key}']": value for key, value in given.items()}
        env = {"KUBERNETES_SERVICE_HOST": HEAD, "KUBERNETES_SERVICE_PORT": str(PORT)}
        for variable in container.get("env", []):
            match variable.get("valueFrom"):
                case None:
                    value = expand(variable["value"], env)
                case {"fieldRef": {"fieldPath": path}}:
                    value = fields[path]
                case {"configMapKeyRef": {"name": name, "key": key}}:
                    value = self._plane.call(f"{self._api}/configmaps/{name}")["data"][key]
                case {"resourceFieldRef": {"resource": "requests.cpu", "divisor": "1"}}:
                    cpu = container["resources"]["requests"]["cpu"]
                    value = str(math.ceil(float(cpu.replace("m", "e-3"))))
                case other:
                    raise NotImplementedError(other)
            env[variable["name"]] = value
        return env

    def _start(self, pod, pods, before_start):
        spec = pod["spec"]
        (container,) = spec["containers"]
        node = self._bind(pod)
        host = self.enter_context(Host(host_name(pod)))
        if "subdomain" in spec:
            self._publish_name(pod, pods, host.address)
        env = self._variables(pod, host.address)
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in container["volumeMounts"]:
            if source := self._fill(volumes[mount["name"]], spec):
                access = "--read-only" if mount.get("readOnly") else "--rw"
                host.run("mount", "--mkdir", "--bind", access, source, mount["mountPath"])

        before_start(host)
        user = spec["securityContext"]
        identity = (f"--reuid={user['runAsUser']}", f"--regid={user['runAsGroup']}")
        command = [expand(word, env) for word in container["command"]]
        process = host.start("setpriv", *identity, "--clear-groups", *command, env=env)
        started = Container(host, self.enter_context(process), node)
        self._running[pod["metadata"]["name"]] = started
        self.started[host.name].append(started)
        self._report(pod, {"phase": "Running", "podIP": host.address})

    def _fill(self, volume, spec):
        group = spec["securityContext"]["fsGroup"]
        if claim := volume.get("persistentVolumeClaim"):
            self._plane.call(f"{self._api}/persistentvolumeclaims/{claim['claimName']}")
            folder = self.claim(claim["claimName"])
            folder.mkdir(parents=True, exist_ok=True)
            os.chown(folder, 0, group)
            folder.chmod(0o2770)
            return folder
        if source := volume.get("secret"):
            stored = self._plane.call(f"{self._api}/secrets/{source['secretName']}")["data"]
            files = {key: base64.b64decode(value).decode() for key, value in stored.items()}
        elif source := volume.get("configMap"):
            files = self._plane.call(f"{self._api}/configmaps/{source['name']}")["data"]
        elif source := volume.get("projected"):
            account = f"{self._api}/serviceaccounts/{spec['serviceAccountName']}"
            token = self._plane.call(f"{account}/token", {"spec": {}}, "POST")["status"]["token"]
            authority = self._plane.certificate.read_text()
            files = {"token": token, "namespace": self._namespace, "ca.crt": authority}
        else:
            return None
        folder = self._folder / secrets.token_hex(4)
        folder.mkdir()
        for name, text in files.items():
            (folder / name).write_text(text)
            os.chown(folder / name, 0, group)
            (folder / name).chmod(source["defaultMode"])
        return folder
