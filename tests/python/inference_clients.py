"""Asks a server through NVIDIA's and KServe's clients, in every way that they send tensors.

It runs in build/clients-venv, since KServe needs an older protobuf than the other tests have. It
reads ports and rows as JSON, and prints each port's answers by the way that they were asked for.
"""

import asyncio
import json
import sys

import kserve
import numpy as np
import tritonclient.http as triton
from kserve.protocol.infer_type import RequestedOutput
from tritonclient.utils import np_to_triton_dtype, triton_to_np_dtype

NATIVE = {"shop": np.int32, "user": np.uint64, "age": np.float16, "price": np.float32}


def headers():
    """New each time, since both clients add to them."""
    return {"Authorization": "Bearer token"}


def by_metadata(rows, inputs):
    """The columns as the server describes them."""
    arrays = {}
    for each in inputs:
        values = [
            {name.lower(): value for name, value in row.items()}[each["name"]] for row in rows
        ]
        if each["datatype"] == "BYTES":
            values = [str(value) for value in values]
        arrays[each["name"]] = np.array(values, triton_to_np_dtype(each["datatype"]))
    return arrays


def as_typed(rows):
    """Each column in a type of its own, and as a matrix."""
    types = NATIVE | {"member": bool, "City": object, "note": object}
    return {name: np.array([[row[name]] for row in rows], type) for name, type in types.items()}


def ask_triton(client, arrays, binary, version):
    inputs = []
    for name, values in arrays.items():
        inputs.append(triton.InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype)))
        inputs[-1].set_data_from_numpy(values, binary_data=binary)
    if binary:
        result = client.infer("model", inputs, headers=headers())
    else:
        names = [
            each["name"] for each in client.get_model_metadata("model", "", headers())["outputs"]
        ]
        outputs = [triton.InferRequestedOutput(name, binary_data=False) for name in names]
        result = client.infer("model", inputs, version, outputs, "7", headers=headers())
        assert result.get_response()["id"] == "7"
    assert result.get_response()["model_version"] == version
    return {
        each["name"]: result.as_numpy(each["name"]) for each in result.get_response()["outputs"]
    }


async def ask_kserve(url, arrays, binary):
    inputs = []
    for name, values in arrays.items():
        inputs.append(kserve.InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype)))
        inputs[-1].set_data_from_numpy(values, binary_data=binary)
    request = kserve.InferRequest("model", inputs, parameters={"binary_data_output": binary})
    async with kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2")) as client:
        assert await client.is_server_live(url)
        assert await client.is_server_ready(url)
        assert await client.is_model_ready(url, "model", headers())
        response = await client.infer(url, request, "model", headers())
        request.request_outputs = [RequestedOutput("prediction")]
        assert len((await client.infer(url, request, "model", headers())).outputs) == 1
    return {output.name: output.as_numpy() for output in response.outputs}


def ask(port, rows):
    client = triton.InferenceServerClient(f"127.0.0.1:{port}")
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("model", headers=headers())
    assert "binary_tensor_data" in client.get_server_metadata(headers())["extensions"]
    metadata = client.get_model_metadata("model", headers=headers())
    answers = {}
    for form, arrays in (
        ("described", by_metadata(rows, metadata["inputs"])),
        ("typed", as_typed(rows)),
    ):
        for binary in (True, False):
            if not binary and form == "typed":
                # Neither client writes FP16 as JSON.
                arrays["age"] = arrays["age"].astype(np.float32)
            way = f"{form}, {'binary' if binary else 'JSON'}"
            answers[f"triton, {way}"] = ask_triton(client, arrays, binary, metadata["versions"][0])
            url = f"http://127.0.0.1:{port}"
            answers[f"kserve, {way}"] = asyncio.run(ask_kserve(url, arrays, binary))
    return {"classes": metadata["classes"], "answers": answers}


def plain(value):
    return value.decode() if isinstance(value, bytes) else value.tolist()


if __name__ == "__main__":
    job = json.load(sys.stdin)
    print(json.dumps([ask(port, job["rows"]) for port in job["ports"]], default=plain))
