"""A real S3 server for tests and benchmarks: SeaweedFS, which `make test` installs."""

import contextlib
import ctypes
import itertools
import json
import os
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

WEED = Path(__file__).parents[2] / "build/seaweedfs/bin/weed"
_PR_SET_PDEATHSIG = 1
_FOLDER_MODE = 1 << 31
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def _free_ports(address, count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((address, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


class S3Server:
    """Runs for the length of a `with`. `env` has the variables that lead to it and nowhere else.

    `put`, `get`, `delete` and `keys` take s3:// URLs. They go through SeaweedFS's own interface, so
    they share no code with the client under test.
    """

    def __init__(self, folder, address="127.0.0.1"):
        self._folder = Path(folder)
        self._address = address
        self._process = None
        roles = [
            f"-{role}.port{kind}"
            for role in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        ]
        self._ports = dict(zip(roles, _free_ports(address, len(roles)), strict=True))
        self._prefixes = itertools.count()
        self.port = self._ports["-s3.port"]
        self.env = {
            "AWS_ENDPOINT_URL": f"http://{address}:{self.port}",
            "AWS_ACCESS_KEY_ID": "test-key",
            "AWS_SECRET_ACCESS_KEY": "test-secret-key",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }
        self.next_url()

    def next_url(self):
        """Sets `url` to a prefix that has not been used."""
        self.url = f"s3://bucket/prefix-{next(self._prefixes)}"

    def __enter__(self):
        self.start()
        try:
            self._await_start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        """Does not wait, and does nothing if it has been started."""
        if self._process:
            return
        assert WEED.exists(), f"run `make {WEED.relative_to(WEED.parents[3])}` first"
        self._folder.mkdir(parents=True, exist_ok=True)
        flags = [f"{flag}={port}" for flag, port in self._ports.items()]
        flags += [f"-ip={self._address}", f"-ip.bind={self._address}", "-dir=.", "-s3"]
        flags += ["-master.peers=none", "-master.telemetry=false", "-s3.port.iceberg=0"]
        flags += ["-volume.max=100", "-master.volumeSizeLimitMB=1000", "-volume.minFreeSpace=0"]
        flags += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
        prctl = ctypes.CDLL(None).prctl
        with (self._folder / "log").open("w") as log:
            self._process = subprocess.Popen(
                [WEED, "server", *flags],
                cwd=self._folder,
                env={key: self.env[key] for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")},
                stdout=log,
                stderr=log,
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )

    def stop(self):
        if not self._process:
            return
        self._process.kill()
        self._process.wait()
        for port in self._ports.values():
            for leftover in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                leftover.unlink()

    def _await_start(self):
        """Returns once it takes writes, which is about 15 s after it was started."""
        deadline = time.monotonic() + 90
        while time.monotonic() < deadline and self._process.poll() is None:
            with contextlib.suppress(OSError):
                socket.create_connection((self._address, self.port)).close()
                # The first write does not wait for the end of the server's warm-up.
                for _ in range(2):
                    self.put("s3://bucket/ready", b"ready")
                return
            time.sleep(0.1)
        raise RuntimeError("SeaweedFS did not start:\n" + (self._folder / "log").read_text())

    def _request(self, method, url, query="", data=None):
        path = urllib.parse.quote(url.removeprefix("s3://"))
        request = urllib.request.Request(
            f"http://{self._address}:{self._ports['-filer.port']}/buckets/{path}{query}",
            data,
            {"Accept": "application/json", "Content-Type": "application/octet-stream"},
            method=method,
        )
        with _direct.open(request, timeout=60) as response:
            return response.read()

    def put(self, url, data):
        self._request("PUT", url, data=data)

    def get(self, url):
        return self._request("GET", url)

    def delete(self, url):
        self._request("DELETE", url, "?recursive=true")

    def keys(self, url):
        """The names of all objects below a prefix, relative to it and in order."""
        try:
            entries = json.loads(self._request("GET", url + "/", "?limit=100000"))["Entries"]
        except urllib.error.HTTPError as error:
            with error:
                if error.code != 404:
                    raise
            return []
        names = []
        for entry in entries or []:
            name = entry["FullPath"].rpartition("/")[2]
            is_folder = entry["Mode"] & _FOLDER_MODE
            names += (
                [f"{name}/{key}" for key in self.keys(f"{url}/{name}")] if is_folder else [name]
            )
        return sorted(names)
