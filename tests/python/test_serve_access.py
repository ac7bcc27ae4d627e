"""Who may use `kvtrain serve`, and how it starts and stops."""

import json
import os
import signal
import socket
import urllib.request

import pytest
from jobs import PROGRAM, ROOT, run
from model_server import eventually, serving

MODEL = ROOT / "tests/fixtures/format1-linear-libsvm.safetensors"
REQUEST = {"rows": [{"1": 1}]}


def refusal(*flags, **options):
    result = run(PROGRAM, "serve", "--port=0", "--job-dir", *flags, check=False, **options)
    assert result.returncode == 2
    return result.stderr


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def test_another_address_than_loopback_needs_a_token(tmp_path):
    assert "--token-file" in refusal(MODEL, "--host=0.0.0.0")
    # This one is about a job's own ports.
    assert "--insecure" in refusal(MODEL, "--host=::", env=os.environ | {"KVTRAIN_INSECURE": "1"})
    assert "token is empty" in refusal(MODEL, env=os.environ | {"KVTRAIN_SERVE_TOKEN": ""})
    assert "No such file" in refusal(MODEL, "--token-file", tmp_path / "absent")


def test_a_file_that_is_no_model_and_a_port_that_is_taken_are_errors(tmp_path):
    (tmp_path / "model").write_bytes(MODEL.read_bytes()[:-1])
    assert "cut off" in refusal(tmp_path / "model")
    with serving(MODEL) as server:
        assert "Address already in use" in refusal(MODEL, f"--port={server.port}")


@pytest.mark.parametrize("source", ["file", "environment"])
def test_with_a_token_only_health_and_the_metrics_port_are_open(tmp_path, source):
    (tmp_path / "token").write_bytes(b"s3cret\r\n")
    flags = ["--token-file", tmp_path / "token"] if source == "file" else []
    variables = os.environ | {"KVTRAIN_SERVE_TOKEN": "other" if flags else "s3cret"}
    port = free_port()
    with serving(MODEL, *flags, f"--metrics-port={port}", env=variables) as server:
        assert server.answer("/v2/health/live") == {"live": True}
        for given in ["", "Bearer ", "Bearer s3cre", "Bearer s3cret2", "Bearer other", "s3cret"]:
            assert server.request("/predict", REQUEST, {"Authorization": given})[0] == 401
        for path in ["/metrics", "/v2", "/v2/models/a", "/v2/models/a/ready", "/tables", "/none"]:
            assert server.request(path)[0] == 401
        assert server.request("/predict", b" " * (4 << 20))[0] == 401
        server.answer("/predict", REQUEST, {"Authorization": "bearer s3cret", "Host": "a.example"})

        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{port}/metrics") as page:
            assert b'kvtrain_serve_requests_total{code="401",route="predict"} 7' in page.read()
        assert "s3cret" not in server.errors()


def test_without_a_token_web_pages_are_refused():
    from_pages = [{"Origin": "https://a.example"}, {"Origin": "null"}, {"Host": "a.example:8000"}]
    from_pages += [{"Host": "localhost.a.example"}, {"Host": "127.0.0.1.a.example"}]
    with serving(MODEL) as server:
        for headers in from_pages:
            assert server.request("/predict", REQUEST, headers)[0] == 403
        for host in ["localhost:1", "127.0.0.1", "[::1]:8000"]:
            server.answer("/predict", REQUEST, {"Host": host})
    with serving(MODEL, "--insecure") as server:
        for headers in from_pages:
            server.answer("/predict", REQUEST, headers)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_closes_the_port_and_lets_begun_requests_finish(number):
    def is_refused():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", server.port)) != 0

    body = json.dumps(REQUEST).encode()
    with serving(MODEL) as server, server.connect() as slow, server.connect() as idle:
        for connection in (slow, idle):
            connection.request("GET", "/v2")
            connection.getresponse().read()
        slow.request("POST", "/predict", body[:5], {"Content-Length": len(body)})
        server.process.send_signal(number)
        eventually(is_refused)
        assert idle.sock.recv(1) == b""
        slow.send(body[5:])
        response = slow.getresponse()
        assert (response.status, response.getheader("Connection")) == (200, "close")
        assert len(json.load(response)["predictions"]) == 1
        assert server.process.wait(60) == 0
