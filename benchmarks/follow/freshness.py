"""The time from a file's arrival to a served answer that reflects it, with a large table.

    freshness.py FOLDER [--rows 10000000] [--files 400]

FOLDER must be new. Both commands have their default flags. A first file fills the tables. Then
files of 1,000 examples arrive at random, two a second. Each has a value that no other has, and is
reflected once the server scores that value otherwise than one that was never seen.
"""

import argparse
import json
import threading
import time
from pathlib import Path

import numpy as np
from pipeline import LABEL, Client, Pipeline, wait_until

FEATURES = [f"feature_{i}_id" for i in range(10)]
FILE_EXAMPLES = 1000
MEAN_GAP = 0.5


def examples(ids: list[np.ndarray], campaign: str) -> dict[str, np.ndarray]:
    columns = dict(zip(FEATURES, ids, strict=True))
    return columns | {"campaign": np.full(len(ids[0]), campaign), LABEL: ids[0] % 2}


def reflected(client: Client, campaigns: list[str]) -> list[str]:
    rows = [dict.fromkeys(FEATURES, 0) | {"campaign": each} for each in ["unseen", *campaigns]]
    _, chances = client.predict(rows)
    logits = np.log(chances) - np.log1p(-chances)
    differences = abs(logits[1:] - logits[0])
    return [each for each, gap in zip(campaigns, differences, strict=True) if gap > 1e-4]


def manifest_of(checkpoint: Path) -> dict:
    return json.loads((checkpoint / "manifest.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--files", type=int, default=400)
    options = parser.parse_args()
    random = np.random.default_rng(0)
    values = options.rows // len(FEATURES)

    def random_examples(campaign: str) -> dict[str, np.ndarray]:
        columns = examples(list(random.integers(values, size=(10, FILE_EXAMPLES))), campaign)
        return columns | {LABEL: random.integers(2, size=FILE_EXAMPLES)}

    with Pipeline(options.folder) as pipeline:
        pipeline.train()
        client = Client(pipeline.serve()[1])
        pipeline.deliver(examples([random.permutation(values) for _ in FEATURES], "first"))
        pipeline.deliver(random_examples("filled"))
        wait_until(lambda: time.sleep(0.2) or client.is_ready())
        wait_until(lambda: time.sleep(0.2) or reflected(client, ["filled"]), 1000)
        rows = max(key["rows"] for key in manifest_of(pipeline.checkpoints()[-1])["keys"])
        first_version = pipeline.version()

        arrivals: dict[str, float] = {}
        delays: dict[str, float] = {}

        def deliver_all() -> None:
            for number in range(options.files):
                time.sleep(random.exponential(MEAN_GAP))
                campaign = f"campaign {number}"
                arrivals[campaign] = pipeline.deliver(random_examples(campaign))

        def all_are_reflected() -> bool:
            for campaign in reflected(client, [each for each in [*arrivals] if each not in delays]):
                delays[campaign] = time.monotonic() - arrivals[campaign]
            return len(delays) == options.files

        threading.Thread(target=deliver_all, daemon=True).start()
        wait_until(all_are_reflected, 120 + 2 * MEAN_GAP * options.files)
        newest = pipeline.checkpoints()[-1]
        size = sum(file.stat().st_size for file in newest.iterdir())
        print(f"{rows:,} rows, {options.files} files, {pipeline.version() - first_version} updates")
        print(f"the last update has {size / 1e6:.1f} MB")
    median, tail, worst = np.percentile(list(delays.values()), [50, 90, 100])
    print(f"from arrival to answer: median {median:.2f} s, 90% {tail:.2f} s, most {worst:.2f} s")


if __name__ == "__main__":
    main()
