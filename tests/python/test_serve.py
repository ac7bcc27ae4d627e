"""What `kvtrain serve` answers, and what it refuses."""

import json
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from jobs import PROGRAM, ROOT, run
from model_server import predicted, serving, train_on_visits, visits, write_csv
from numpy.testing import assert_allclose

FIXTURES = ROOT / "tests/fixtures"
ROWS = visits(40, 1)
ROW = ROWS[0]
INFER = "/v2/models/any/infer"


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return train_on_visits(tmp_path_factory.mktemp("visits") / "run", "bought")


@pytest.fixture(scope="module")
def expected(job):
    values = predicted(job, write_csv(job.parent / "new.csv", ROWS))
    assert values.std() > 0.05
    return values


@pytest.fixture(scope="module")
def server(job):
    with serving(job) as server:
        yield server


def test_it_predicts_as_the_command_does(server, job, expected):
    answer = server.answer("/predict", {"rows": ROWS})
    best = (job / "checkpoints/best").read_text()
    assert answer["version"] == int(best.rpartition("-")[2])
    assert [list(each["probabilities"]) for each in answer["predictions"]] == [["no", "yes"]] * 40
    classes = [each["prediction"] for each in answer["predictions"]]
    assert classes == [["no", "yes"][i] for i in expected.argmax(1)]
    assert_allclose(server.predict(ROWS), expected, rtol=0, atol=1e-6)
    assert server.answer("/predict", {"rows": []})["predictions"] == []


def test_requests_that_are_scored_together_get_their_own_answers(server, expected):
    def ask(number):
        first, count = number % 37, number % 4
        if number % 5 == 0:
            rows = [*ROWS[:count], ROW | {"price": f"bad{number}"}]
            assert f"'bad{number}'" in server.request("/predict", {"rows": rows})[1]["error"]
        elif count > 0:
            actual = server.predict(ROWS[first : first + count])
            assert_allclose(actual, expected[first : first + count], rtol=0, atol=1e-6)

    with ThreadPoolExecutor(32) as pool:
        with server.frozen():
            answers = pool.map(ask, range(300))
        list(answers)


@pytest.mark.parametrize(
    ("one", "others"),
    [
        ({"shop": 41}, [{"shop": 41.0}, {"shop": "41"}, {"shop": " 41.0 "}]),
        ({"user": 2**63 + 1}, [{"user": str(2**63 + 1)}]),
        ({"age": 41}, [{"age": 41.0}, {"age": "41"}, {"age": "4.1e1"}]),
        ({"age": None}, [{"age": ""}, {"age": "NA"}, {"age": float("nan")}]),
        ({"member": not ROW["member"]}, [{"member": str(not ROW["member"])}]),
        ({"City": "Évora"}, [{"City": "E\u0301VORA"}, {"City": "Évora", "extra": [{}]}]),
    ],
    ids=str,
)
def test_a_value_is_the_same_in_any_spelling(server, one, others):
    unknown = dict.fromkeys(one, 7)
    reference = server.predict([ROW | one])
    assert abs(server.predict([ROW | unknown]) - reference).max() > 1e-5
    for other in others:
        assert server.predict([ROW | other]).tolist() == reference.tolist()


def test_columns_may_come_in_any_order_and_case(server):
    row = {f" {name.upper()}": value for name, value in reversed(ROW.items())}
    assert server.predict([row]).tolist() == server.predict([ROW]).tolist()


def test_a_number_does_not_take_the_decimal_comma_of_training(tmp_path):
    lines = [f"{i % 7},{i % 900 + 11:03} €;{int(i % 7 > 3)}\n" for i in range(300)]
    (tmp_path / "a.csv").write_text("price;label\n" + "".join(lines), encoding="utf-8")
    run(
        PROGRAM, "train", "--train", tmp_path / "a.csv", "--epochs=2", "--job-dir", tmp_path / "run"
    )
    with serving(tmp_path / "run") as server:
        number, text, large = server.predict([{"price": x} for x in (1.234, "1,234 €", "1.234")])
        assert_allclose(number, text, atol=1e-6)
        assert abs(number - large).max() > 1e-3
        refusal = server.request("/predict", {"rows": [{"price": "$3"}]})
        assert "'price' holds amounts in €" in refusal[1]["error"]


def tensors(**changes):
    """An infer request for ROW, with changes to its input 'age'."""
    inputs = [
        {"name": name, "datatype": "BYTES", "shape": [1], "data": [value]}
        | (changes if name == "age" else {})
        for name, value in ROW.items()
    ]
    return {"inputs": inputs}


def nested(depth):
    return b'{"rows":[],"a":' + b"[" * (depth - 1) + b"1" + b"]" * (depth - 1) + b"}"


REFUSALS = [
    ("/predict", b"", 400, "empty"),
    ("/predict", b'{"rows": [', 400, "not JSON"),
    ("/predict", b'{"rows": ["\xff"]}', 400, "UTF-8"),
    ("/predict", [ROW], 400, "must be a JSON object"),
    ("/predict", {"instances": [ROW]}, 400, "'rows' is missing"),
    ("/predict", {"rows": ROW}, 400, "'rows' must be an array"),
    ("/predict", {"rows": [ROW, 1]}, 400, "row 1: it must be an object"),
    ("/predict", {"rows": [{"City": "Lyon"}]}, 400, "row 0: 'age' is absent"),
    ("/predict", {"rows": [ROW | {"age": [1]}]}, 400, "row 0: 'age' must be"),
    ("/predict", {"rows": [ROW, ROW | {"age": "old"}]}, 400, "row 1: column 'age' holds numbers"),
    ("/predict", {"rows": [ROW | {"age": 1e300}]}, 400, "column 'age'"),
    ("/predict", {"rows": [ROW | {"AGE": 1}]}, 400, "'AGE' is given twice"),
    ("/predict", {"rows": [ROW | {"user": 2**64}]}, 400, "beyond 64 bits"),
    ("/predict", {"rows": [{}] * 10_001}, 413, "'rows' has 10001 entries"),
    ("/predict", nested(17), 400, "nested more than 16"),
    ("/predict", b"[" * 10**6 + b"]" * 10**6, 400, "nested more than 16"),
    ("/predict", b" " * (9 << 20), 413, "more than 8388608 bytes"),
    ("/predict", None, 405, "takes POST"),
    ("/v1/models/a:predict", {}, 404, "there is no"),
    (INFER, {}, 400, "'inputs' is missing"),
    (INFER, {"inputs": [{}]}, 400, "inputs[0]: 'name' is missing"),
    (INFER, tensors(name="other"), 400, "'inputs' lacks 'age'"),
    (INFER, tensors(name="city"), 400, "input 'city': it is given twice"),
    (INFER, tensors(datatype="FP8"), 400, "input 'age': 'datatype'"),
    (INFER, tensors(shape=[-1]), 400, "input 'age': 'shape'"),
    (INFER, tensors(shape=[2**32, 2**32]), 400, "input 'age': 'shape'"),
    (INFER, tensors(shape=[1, 2], data=[1, 2]), 400, "input 'age': 'shape' has rows of 2"),
    (INFER, tensors(shape=[2], data=[1, 2]), 400, "input 'age': it has 2 rows"),
    (INFER, tensors(data=[1, 2]), 400, "input 'age': it has 2 values"),
    (INFER, tensors(data=[{}]), 400, "input 'age': 'data'"),
    (INFER, tensors(parameters={"binary_data_size": 8}), 400, "input 'age': 'binary_data_size'"),
    (INFER, tensors() | {"outputs": [{"name": "logits"}]}, 400, "output 'logits'"),
    (INFER, tensors() | {"id": 1}, 400, "'id' must be a string"),
    ("/v2/models/any/versions/999/infer", tensors(), 404, "not '999'"),
    ("/tables/none/lookup", {"ids": []}, 404, "no table 'none', only factors, kvtrain.statistics"),
    ("/tables/weight/lookup", {"ids": [1, 1.5]}, 400, "ids[1]"),
    ("/tables/weight/lookup", {"ids": [2.0**60]}, 400, "ids[0]"),
    ("/tables/weight/lookup", {"ids": [0] * 10_001}, 413, "'ids' has 10001 entries"),
]


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"), REFUSALS, ids=[r[3] for r in REFUSALS]
)
def test_a_bad_request_is_refused_with_its_cause(server, path, body, status, cause):
    actual, answer = server.request(path, body)
    assert actual == status
    assert cause in answer["error"]


def test_requests_at_the_limits_are_answered(server):
    server.answer("/predict", b"\xef\xbb\xbf" + nested(16))
    server.answer("/predict", b'{"rows":[]}'.ljust(8 << 20))
    assert len(server.predict([ROW] * 10_000)) == 10_000


@pytest.mark.parametrize(
    ("datatype", "values", "extra", "cause"),
    [
        ("BYTES", struct.pack("<I", 9) + b"41", b"", "value 0 is cut off"),
        ("BYTES", struct.pack("<I", 1) + b"\xff", b"", "value 0 is not UTF-8"),
        ("BYTES", bytes(8), b"", "more values than its shape's 1"),
        ("INT64", bytes(4), b"", "its shape takes 8"),
        ("INT32", bytes(4), b"x", "the last 1 bytes"),
    ],
)
def test_binary_values_must_fit_their_tensor(server, datatype, values, extra, cause):
    request = tensors(datatype=datatype, parameters={"binary_data_size": len(values)})
    header = json.dumps(request).encode()
    length = {"Inference-Header-Content-Length": len(header)}
    assert cause in server.request(INFER, header + values + extra, length)[1]["error"]
    assert "Header-Content-Length" in server.request(INFER, header[:-1], length)[1]["error"]


def test_a_name_makes_other_names_unknown(job):
    with serving(job, "--name=my shop") as server:
        assert server.answer("/v2/models") == {"models": ["my shop"]}
        assert server.answer("/v2/models/my%20shop/infer", tensors())["model_name"] == "my shop"
        assert server.request(INFER, tensors())[0] == 404


def test_metrics_count_requests_and_rows(job):
    with serving(job) as server:
        server.predict(ROWS)
        server.answer("/tables/weight/lookup", {"ids": [1, 2]})
        server.request("/predict", b"")
        server.request('/"odd"')
        assert server.metric('requests_total{code="200",route="predict"}') == 1
        assert server.metric('requests_total{code="400",route="predict"}') == 1
        assert server.metric('requests_total{code="404",route="other"}') == 1
        assert server.metric("request_seconds_count") == 3
        assert server.metric("rows_total") == 42
        assert server.metric('updates_total{outcome="applied"}') == 1
        assert 0 < server.metric("model_age_seconds") < 3600


def test_released_models_and_checkpoints_of_libsvm_data():
    stored = FIXTURES / "release-0.1"
    lines = (stored / "sensors-new.libsvm").read_text().splitlines()
    pairs = [[word.split(":") for word in line.split() if ":" in word] for line in lines]
    rows = [{id: float(value) for id, value in row} for row in pairs]
    with serving(stored / "libsvm-linear.safetensors") as server:
        released = np.loadtxt(stored / "libsvm-linear.predictions.csv", delimiter=",", skiprows=1)
        assert_allclose(server.predict(rows), released[:, 1:], rtol=1e-4)
        assert server.answer("/predict", {"rows": []})["version"] == 0
        assert "the id 'a'" in server.request("/predict", {"rows": [{"a": 1}]})[1]["error"]
        assert "/predict" in server.request(INFER, {"inputs": []})[1]["error"]


def test_a_model_of_images():
    expected = [[0.4149415, 0.3276320, 0.2574265]]
    with serving(FIXTURES / "format1-linear-idx.safetensors") as server:
        assert_allclose(server.predict([[[255, 0], [10, 20]]]), expected, atol=1e-6)
        (image,) = server.answer("/v2/models/any")["inputs"]
        request = {"inputs": [image | {"shape": [1, 2, 2], "data": [255, 0, 10, 20]}]}
        assert_allclose([server.answer(INFER, request)["outputs"][1]["data"]], expected, atol=1e-6)
        refusal = server.request("/predict", {"rows": [[0.5, 0, 0, 0]]})[1]
        assert "row 0: value 0 is not a whole number" in refusal["error"]
