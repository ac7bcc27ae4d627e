"""A real `kvtrain serve` on loopback, and the data and references that its tests share."""

import contextlib
import csv
import http.client
import io
import json
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from jobs import PROGRAM, run, started


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return result


class ModelServer:
    def __init__(self, process, errors):
        self.process = process
        self._errors = errors
        line = process.stdout.readline()
        assert line.startswith("listening on "), self.errors()
        self.port = int(line.rpartition(":")[2])

    def errors(self):
        return Path(self._errors.name).read_text()

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=60))

    def request(self, path, body=None, headers=None):
        """Returns the status and the body. A body that is not bytes is sent as JSON."""
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body).encode()
        with self.connect() as connection:
            connection.request("GET" if body is None else "POST", path, body, headers or {})
            response = connection.getresponse()
            text = response.read()
        is_json = response.getheader("Content-Type") == "application/json"
        return response.status, json.loads(text) if is_json else text.decode()

    def answer(self, path, body=None, headers=None):
        status, answer = self.request(path, body, headers)
        assert status == 200, answer
        return answer

    def predict(self, rows):
        return numbers_of(self.answer("/predict", {"rows": rows}))

    def metric(self, name):
        lines = self.answer("/metrics").splitlines()
        samples = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return float(samples.get(f"kvtrain_serve_{name}", "nan"))

    def await_version(self, number):
        eventually(lambda: self.metric("model_version") == number)

    @contextlib.contextmanager
    def frozen(self):
        """It sees the files only as they are afterwards."""
        self.process.send_signal(signal.SIGSTOP)
        threads = Path(f"/proc/{self.process.pid}/task")
        eventually(lambda: all(") T " in each.read_text() for each in threads.glob("*/stat")))
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def serving(job, *flags, ready=True, **options):
    # A loaded machine must not pass for overload.
    words = [PROGRAM, "serve", "--job-dir", job, "--port=0", "--max-wait=60", *flags]
    with (
        tempfile.NamedTemporaryFile() as errors,
        started(*map(str, words), stderr=errors, **options) as process,
    ):
        server = ModelServer(process, errors)
        if ready:
            eventually(lambda: server.request("/v2/health/ready")[0] == 200)
        yield server
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(60)
        assert process.returncode == 0, server.errors()


def numbers_of(answer):
    """The probabilities in an answer of /predict, or for regression the predictions."""
    each = answer["predictions"]
    return np.array([[*row.get("probabilities", {0: row["prediction"]}).values()] for row in each])


def predicted(job, data):
    """The same from `kvtrain predict`."""
    output = run(PROGRAM, "predict", "--job-dir", job, "--data", data).stdout
    header, *rows = csv.reader(io.StringIO(output))
    return np.array([row[len(header) > 1 :] for row in rows], float)


def visits(count, seed):
    """Rows with every kind of column, missing cells, and three things to predict."""
    random = np.random.default_rng(seed)
    rows = []
    for _ in range(count):
        city, shop, age = random.integers(4), int(random.integers(20)), int(random.integers(18, 80))
        price, member = round(random.uniform(1, 9), 3), bool(random.integers(2))
        words = random.choice(["late", "card", "où", "refund", "my", "is", "the"], 6)
        score = city - 1.5 + shop % 2 + (age - 50) / 20 + price / 4 + member - 2
        rows.append(
            {
                "City": ["Lyon", "Malmö", 'A "B", C', "Évora"][city],
                "shop": shop + 40,
                "user": 2**63 + shop,
                "age": age if random.random() < 0.9 else None,
                "price": price,
                "member": member,
                "note": " ".join(words),
                "bought": "yes" if score > 0 else "no",
                "size": ["small", "médium", "large"][int(score > -1) + int(score > 1)],
                "spent": round(score / 4, 3),
            }
        )
    return rows


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def train_on_visits(job, label="bought", *flags):
    data = write_csv(job.with_suffix(".csv"), visits(600, 0))
    others = ",".join(sorted({"bought", "size", "spent"} - {label}))
    columns = ["--label", label, "--ignore", others, "--text=shop,user"]
    task = ["--task=regress"] if label == "spent" else []
    run(PROGRAM, "train", "--train", data, "--job-dir", job, *columns, *task, *flags)
    return job
