"""An exported `deepfm` in PyTorch behind uvicorn, answering as `kvtrain serve` does at /predict.

It is a bare ASGI application on uvloop, httptools and orjson, with no framework and no log. Each
cell's features are computed once and then remembered.
"""

import asyncio
import functools
import json
import os
import socket
import struct
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import torch
import uvicorn
import work
from safetensors import safe_open
from xxhash import xxh3_64_intdigest

sys.path.append(str(Path(__file__).parents[2]))
import torch_peers

Row = dict[str, Any]
_BITS = 2**64 - 1


def _scramble(bits: int) -> int:
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _BITS
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & _BITS
    return bits ^ bits >> 31


def _encoder(column: Row, places: dict[int, int]) -> Callable[[Any], tuple[int, float]]:
    """Gives a cell's row in the tables and its standardised value, as worker/data/tabular does."""
    seed = xxh3_64_intdigest(column["name"].encode())

    @functools.cache
    def encode(cell: Any) -> tuple[int, float]:
        if cell is None:
            return places.get(seed, 0), 0.0
        if column["kind"] == "text":
            return places.get(xxh3_64_intdigest(cell.lower().encode(), seed), 0), 0.0
        low, high = column.get("fences", (cell, cell))
        ordinary = cell if low <= cell <= high else column["ordinary"][cell > high]
        standard = min(max((ordinary - column["mean"]) / column["deviation"], -8), 8)
        (key,) = struct.unpack("<Q", struct.pack("<d", cell))
        if column["kind"] == "number":
            key = key >> 50 << 8 | (int(4 * (standard + 8)) if low <= cell <= high else 0xFF)
        return places.get(_scramble(seed ^ _scramble(key + 1)), 0), standard

    return encode


class Model:
    def __init__(self, path: str) -> None:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        # Row 0 is for the ids that training never stored.
        ids = tensors["weight.ids"].numpy().view(np.uint64).tolist()
        places = {id: place for place, id in enumerate(ids, 1)}
        columns = json.loads(metadata["schema"])["columns"]
        self._encoders = [(column["name"], _encoder(column, places)) for column in columns]
        self._numbers = sum(column["kind"] != "text" for column in columns)
        self._classes = json.loads(metadata["classes"])

        state = {
            f"{ours}.weight": torch.nn.functional.pad(tensors[f"{theirs}.rows"], (0, 0, 1, 0))
            for ours, theirs in (("weights", "weight"), ("factors", "factors"))
        }
        layers = {"numbers": "numbers.fc1", "pairs": "pairs.fc1"}
        layers |= {f"top.{2 * i}": f"top.fc{i + 1}" for i in range(3)}
        for ours, theirs in layers.items():
            state |= {f"{ours}.{part}": tensors[f"{theirs}.{part}"] for part in ("weight", "bias")}
        state["pairs.bias"] = state["pairs.bias"] + tensors["bias"]
        network = torch_peers.DeepFm(len(ids) + 1, len(columns), self._numbers)
        network.load_state_dict(state)
        self._network = network.eval()

    def predict(self, rows: list[Row]) -> list[Row]:
        cells = [encode(row[name]) for row in rows for name, encode in self._encoders]
        places, values = zip(*cells, strict=True)
        ids = torch.from_numpy(np.array(places).reshape(len(rows), -1))
        # A model's columns are in order of name, so Criteo's numbers come last.
        numbers = np.array(values, np.float32).reshape(len(rows), -1)[:, -self._numbers :]
        with torch.inference_mode():
            chances = self._network(ids, torch.from_numpy(numbers)).sigmoid().tolist()
        no, yes = self._classes
        return [
            {"prediction": yes if p > 0.5 else no, "probabilities": {no: 1 - p, yes: p}}
            for p in chances
        ]


class Application:
    """With `batches`, requests that arrive in one turn of the event loop are scored together."""

    def __init__(self, model: Model, batches: bool) -> None:
        self._model = model
        self._batches = batches
        self._waiting: list[tuple[list[Row], asyncio.Future[list[Row]]]] = []

    async def __call__(self, scope: Row, receive: Any, send: Any) -> None:
        body, message = b"", {"more_body": True}
        while message.get("more_body"):
            message = await receive()
            body += message.get("body", b"")
        rows = orjson.loads(body)["rows"]
        predictions = await self._enqueue(rows) if self._batches else self._model.predict(rows)
        answer = orjson.dumps({"predictions": predictions, "version": 0})
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(answer))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": answer})

    def _enqueue(self, rows: list[Row]) -> asyncio.Future[list[Row]]:
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._score_waiting)
        self._waiting.append((rows, loop.create_future()))
        return self._waiting[-1][1]

    def _score_waiting(self) -> None:
        waiting, self._waiting = self._waiting, []
        predictions = iter(self._model.predict([row for rows, _ in waiting for row in rows]))
        for rows, future in waiting:
            future.set_result([next(predictions) for _ in rows])


def main() -> None:
    job = work.settings()
    torch.set_num_threads(1)
    model = Model(job.model)
    bodies = Path(job.requests).read_text().splitlines()
    model.predict([json.loads(body)["rows"][0] for body in bodies])
    # A process for each core. Each has its own socket, which spreads connections more evenly than
    # uvicorn's one for all workers.
    for _ in range(len(os.sched_getaffinity(0)) - 1):
        if os.fork() == 0:
            break
    listener = socket.create_server(("127.0.0.1", job.port), reuse_port=True, backlog=2048)
    quiet = {"access_log": False, "log_level": "error", "lifespan": "off", "proxy_headers": False}
    quiet |= {"server_header": False, "date_header": False}
    application = Application(model, job.batches)
    config = uvicorn.Config(application, loop="uvloop", http="httptools", **quiet)
    uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main()
