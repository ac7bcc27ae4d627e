"""Job folders, data and models under s3://, on a real server."""

import gzip
import http.server
import itertools
import json
import os
import re
import signal
import ssl
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from jobs import PROGRAM, run, script, started
from s3_proxy import INTERNAL_ERROR, SLOW_DOWN, S3Proxy

import kvtrain
import kvtrain.torch as kvt

SMALL = b"1 1:1\n0 2:1\n" * 100
REFUSAL = "another job is running in"


def table(rows, seed):
    random = np.random.default_rng(seed)
    cells = zip(random.integers(50, size=rows), random.random(rows), strict=True)
    lines = (f"user{user},{x},{int(user % 2 + x > 1)},{'-' * 40}\n" for user, x in cells)
    return ("user,x,label,note\n" + "".join(lines)).encode()


def through(proxy, **variables):
    return os.environ | {"AWS_ENDPOINT_URL": proxy.endpoint} | variables


def train(*flags, **options):
    return run(PROGRAM, "train", "--epochs=1", *flags, **options)


def refusal(*flags, **options):
    result = train(*flags, check=False, **options)
    assert result.returncode == 2, result.stderr
    return result.stderr


@pytest.fixture
def small(s3):
    s3.put(f"{s3.url}/small.libsvm", SMALL)
    return f"--train={s3.url}/small.libsvm"


def test_a_throttled_job_in_a_bucket_writes_what_a_local_one_does(s3, tmp_path):
    (tmp_path / "data").mkdir()
    # These have several blocks each, so readers start in the middle of objects.
    for name, data in {
        "a b+é.csv": table(9000, 1),
        "b.csv.gz": gzip.compress(table(9000, 2)),
    }.items():
        (tmp_path / "data" / name).write_bytes(data)
        s3.put(f"{s3.url}/data/{name}", data)
    flags = ("--workers=2", "--servers=2", "--partitions=2", "--batch-size=512", "--ignore=note")
    train(*flags, "--train", tmp_path / "data", "--job-dir", tmp_path / "job")

    count = itertools.count(1)

    def refuse_some(request):
        return {0: SLOW_DOWN, 5: INTERNAL_ERROR}.get(next(count) % 11)

    job = f"{s3.url}/job"
    with S3Proxy(s3.port, refuse_some) as proxy:
        result = train(*flags, f"--train={s3.url}/data/", f"--job-dir={job}/", env=through(proxy))
    assert {request.split()[0] for request in proxy.refused} >= {"GET", "HEAD", "PUT"}
    assert [line for line in result.stderr.splitlines() if "gives the label away" not in line] == []
    assert f"the results are in {job}" in result.stdout
    assert s3.get(f"{job}/model.safetensors") == (tmp_path / "job/model.safetensors").read_bytes()

    kinds = ["checkpoints", "events", "logs", "metrics", "model", "report", "summary"]
    assert sorted({re.match(r"\.?\w+", key)[0] for key in s3.keys(job)}) == kinds
    assert json.loads(s3.get(f"{job}/metrics.jsonl"))["epoch"] == 1
    assert b"the results are in" in s3.get(f"{job}/logs/train.log")
    assert b"listening on" in s3.get(f"{job}/logs/server-1.log")

    predict = (PROGRAM, "predict", "--job-dir")
    expected = run(*predict, tmp_path / "job", "--data", tmp_path / "data").stdout
    run(*predict, job, f"--data={s3.url}/d?ta/*.csv*", f"--output={s3.url}/scores.csv")
    assert s3.get(f"{s3.url}/scores.csv").decode() == expected
    assert "holds another run" in refusal(*flags, "--train", tmp_path / "data", "--job-dir", job)


def test_a_listing_goes_on_past_its_first_page(s3, tmp_path):
    for number in range(1001):
        s3.put(f"{s3.url}/_{number}", b"")
    s3.put(f"{s3.url}/last.libsvm", SMALL)
    with S3Proxy(s3.port) as proxy:
        result = train("--train", s3.url, "--job-dir", tmp_path, env=through(proxy))
    assert "on 200 examples" in result.stdout
    assert any("continuation-token" in request for request in proxy.passed)


@pytest.fixture(scope="module")
def large_output(tmp_path_factory):
    """The command for 44 MB of predictions, which ends with its data."""
    folder = tmp_path_factory.mktemp("large")
    (folder / "train.csv").write_bytes(table(200, 1))
    train("--train", folder / "train.csv", "--ignore=note", "--job-dir", folder)
    rows = "user,x,note\n" + "".join(f"user1,0.5,{row:04000}\n" for row in range(11_000))
    (folder / "data.csv").write_text(rows)
    return PROGRAM, "predict", "--job-dir", folder, "--keep=note", "--data", folder / "data.csv"


def test_a_large_object_is_uploaded_in_parts(s3, large_output):
    def refuse(request):
        is_due = "partNumber=2" in request or request.startswith("POST")
        return SLOW_DOWN if is_due and request not in proxy.refused else None

    with S3Proxy(s3.port, refuse) as proxy:
        run(*large_output, f"--output={s3.url}/out.csv", env=through(proxy))
    assert len(proxy.refused) == 3
    assert sum("partNumber" in request for request in proxy.passed) == 5
    assert s3.get(f"{s3.url}/out.csv").decode() == run(*large_output).stdout


@pytest.mark.parametrize("failing", [["GET"], ["GET", "DELETE"], ["partNumber=2"]], ids=str)
def test_an_upload_that_fails_is_not_completed(s3, large_output, failing):
    s3.put(f"{s3.url}/data.csv", large_output[-1].read_bytes())
    s3.put(f"{s3.url}/out.csv", b"earlier")

    def refuse(request):
        has_begun = any(each.startswith("POST") for each in proxy.passed)
        return SLOW_DOWN if has_begun and any(word in request for word in failing) else None

    with S3Proxy(s3.port, refuse) as proxy:
        command = (*large_output[:-1], f"{s3.url}/data.csv", f"--output={s3.url}/out.csv")
        result = run(*command, env=through(proxy, AWS_MAX_ATTEMPTS="2"), check=False)
    assert result.returncode == 1
    assert f"cannot {'read' if 'GET' in failing else 'write'} {s3.url}/" in result.stderr
    assert len(proxy.refused) == 2 * len(failing)
    assert any(request.startswith("DELETE") for request in proxy.passed + proxy.refused)
    assert s3.get(f"{s3.url}/out.csv") == b"earlier"


def test_a_running_job_is_found_and_keeps_others_out_until_it_is_killed(s3, small, tmp_path):
    job = f"{s3.url}/job"
    environment = os.environ | {"HOME": str(tmp_path)}
    worker = """
        import os, sys, time, kvtrain
        kv = kvtrain.create()
        open("secret", "w").write(os.environ["KVTRAIN_SECRET"])
        print(os.environ["KVTRAIN_SECRET"], os.environ["AWS_SECRET_ACCESS_KEY"], flush=True)
        time.sleep(100)
    """
    command = (PROGRAM, "launch", "-n", "1", "--job-dir", job, "--", sys.executable)
    with started(*command, *script(worker), env=environment, cwd=tmp_path) as launcher:
        assert launcher.stdout.readline() == "[worker 0] <secret> <secret>\n"
        status = run(PROGRAM, "status", "--job-dir", job, "--json", env=environment)
        assert json.loads(status.stdout)["phase"] == "running"
        assert REFUSAL in refusal(small, "--job-dir", job)
        while "logs/worker-0.log" not in s3.keys(job):
            assert launcher.poll() is None
            time.sleep(0.1)
        secret = (tmp_path / "secret").read_bytes()
        assert not [key for key in s3.keys(job) if secret in s3.get(f"{job}/{key}")]
    assert s3.keys(f"{job}/.kvtrain.leases")

    train(small, "--job-dir", job, "--workers=1", "--partitions=1", env=environment)
    assert not s3.keys(f"{job}/.kvtrain.leases")
    assert [path.name for path in (tmp_path / ".kvtrain").iterdir()] == ["secret"]


def test_a_launcher_passes_on_sigterm_and_its_logs_go_on_in_new_objects(s3):
    worker = """
        import signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
        print("x" * 999 + "\\n", end="ready\\n", flush=True)
        time.sleep(100)
    """
    full = b"x" * (2 << 20)
    s3.put(f"{s3.url}/logs/worker-0.log", full)
    s3.put(f"{s3.url}/logs/worker-0.log.1", b"earlier\n")
    command = (PROGRAM, "launch", "-n", "1", "--job-dir", s3.url, "--", sys.executable)
    with started(*command, *script(worker), stderr=subprocess.DEVNULL) as launcher:
        next(line for line in launcher.stdout if "ready" in line)
        launcher.terminate()
        assert launcher.wait(60) == -signal.SIGTERM
    assert s3.get(f"{s3.url}/logs/worker-0.log") == full
    assert (
        s3.get(f"{s3.url}/logs/worker-0.log.1") == b"earlier\n" + b"x" * 999 + b"\nready\nstopped\n"
    )


def test_a_trainer_resumes_in_a_bucket(s3, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = torch.utils.data.TensorDataset(torch.eye(8), torch.arange(8.0)[:, None])

    def fit(job_dir, epochs, **options):
        torch.manual_seed(0)
        model = torch.nn.Linear(8, 1)
        with kvtrain.create("local") as kv:
            optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
            trainer = kvt.Trainer(model, optimizer, torch.nn.MSELoss(), kv, job_dir, **options)
            trainer.fit(data, epochs=epochs, batch_size=4)
        return trainer.job_dir

    assert fit(s3.url, 1) == s3.url
    assert fit(Path(s3.url), 2, resume=True) == s3.url
    assert not list(tmp_path.iterdir())
    local = fit("local", 2)
    assert s3.get(f"{s3.url}/model.safetensors") == (local / "model.safetensors").read_bytes()
    lines = s3.get(f"{s3.url}/metrics.jsonl").splitlines()
    assert [json.loads(line)["epoch"] for line in lines] == [1, 2]
    fit("further", 1, init_from=s3.url)
    fit(s3.url, 1, overwrite=True)
    assert len(s3.get(f"{s3.url}/metrics.jsonl").splitlines()) == 1


def test_a_save_ends_after_a_script_that_uses_pyarrow_too(s3):
    text = """
        import sys, numpy, kvtrain
        kv = kvtrain.create()
        kv.init("w", numpy.ones(4))
        kv.save_async(sys.argv[1])
        import pyarrow.fs
    """

    def delay_the_commit(request):
        if request.startswith("PUT") and "manifest" in request:
            time.sleep(1)

    with S3Proxy(s3.port, delay_the_commit) as proxy:
        assert run(sys.executable, *script(text), s3.url, env=through(proxy)).stderr == ""
    assert "checkpoint-000001/manifest.json" in s3.keys(s3.url)
    assert not s3.keys(f"{s3.url}/.kvtrain.leases")


def test_another_tools_object_is_not_replaced(s3, small):
    s3.put(f"{s3.url}/summary.json", b"{}")
    assert "was not written by kvtrain" in refusal(small, "--job-dir", s3.url, "--overwrite")
    assert s3.get(f"{s3.url}/summary.json") == b"{}"


def test_credentials_come_from_a_profile_or_a_role(s3, small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    key, secret = s3.env["AWS_ACCESS_KEY_ID"], s3.env["AWS_SECRET_ACCESS_KEY"]
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "check the AWS credentials" in refusal(small)

    Path("keys").write_text(f"[lab]\naws_access_key_id={key}\naws_secret_access_key={secret}\n")
    train(small, env=os.environ | {"AWS_SHARED_CREDENTIALS_FILE": "keys", "AWS_PROFILE": "lab"})

    class ContainerAgent(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            role = {"AccessKeyId": key, "SecretAccessKey": secret, "Token": ""}
            body = json.dumps(role | {"Expiration": "2099-01-01T00:00:00Z"}).encode()
            self.send_response_only(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with http.server.HTTPServer(("127.0.0.1", 0), ContainerAgent) as agent:
        threading.Thread(target=agent.serve_forever, args=[0.02], daemon=True).start()
        address = f"http://127.0.0.1:{agent.server_port}/"
        train(small, env=os.environ | {"AWS_CONTAINER_CREDENTIALS_FULL_URI": address})
        agent.shutdown()


def test_https_needs_a_certificate_that_is_trusted(s3, small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    subject = ("-subj", "/CN=test", "-addext", "subjectAltName=IP:127.0.0.1")
    run("openssl", "req", "-x509", "-noenc", "-keyout", "key", "-out", "certificate", *subject)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("certificate", "key")
    with S3Proxy(s3.port, tls=tls) as proxy:
        untrusted = train(small, env=through(proxy, AWS_MAX_ATTEMPTS="1"), check=False)
        assert "certificate" in untrusted.stderr
        assert not proxy.passed
        train(small, "--job-dir", s3.url, env=through(proxy, AWS_CA_BUNDLE="certificate"))
    assert "model.safetensors" in s3.keys(s3.url)


def test_a_wrong_path_is_named(s3, small, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    s3.put(f"{s3.url}/days/1/data.libsvm", SMALL)
    assert f"{s3.url}/absent: there is no such object" in refusal(f"--train={s3.url}/absent")
    assert "name the files with a glob" in refusal(f"--train={s3.url}/days")
    assert "must start with a bucket's name" in refusal("--train=s3://")
    assert "hunter2" not in refusal(small, "--job-dir=s3://me:hunter2@bucket/job")
    assert "cannot use gs:// paths" in refusal(small, "--job-dir=gs://bucket/job")
    assert not list(tmp_path.iterdir())
