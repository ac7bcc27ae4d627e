"""Times training steps of `kvtrain train` and of eager PyTorch, in turns, on generated data.

kvtrain's step includes its round trip to an embedded server, which runs the optimizer. PyTorch gets
its default settings and data that is already on the device, and never waits for a loss.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import torch
import torch_peers

MODELS = {"mlp": torch_peers.mlp, "cnn": torch_peers.cnn}


def time_kvtrain(options: argparse.Namespace, model: str, data: Path) -> float:
    """Seconds for an epoch, after one to warm up."""
    epochs = torch_peers.train(
        options.kvtrain,
        data.parent,
        *("--model", model, "--train", data, "--epochs=2", "--device", options.device),
        *("--batch-size", options.batch_size, "--threads", options.threads),
    )
    first, both = (epoch["train_examples"] / epoch["samples_per_second"] for epoch in epochs)
    return float(both - first)


def time_pytorch(
    options: argparse.Namespace, model: str, inputs: torch.Tensor, targets: torch.Tensor
) -> float:
    """The same for PyTorch."""
    network = MODELS[model]().to(options.device)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9)
    size = options.batch_size
    batches = list(zip(inputs.split(size), targets.split(size), strict=True))

    def run_epoch() -> float:
        start = time.perf_counter()
        for x, y in batches:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(network(x), y)
            loss.backward()
            optimizer.step()
        loss.item()
        return time.perf_counter() - start

    run_epoch()
    return run_epoch()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kvtrain", type=Path, default=Path("build/release/bin/kvtrain"))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    torch.set_num_threads(options.threads)
    images, labels = torch_peers.generate_images(options.steps * options.batch_size, seed=0)
    inputs, targets = (x.to(options.device) for x in torch_peers.as_batch(images, labels))
    print(f"device {options.device}, batches of {options.batch_size}, PyTorch {torch.__version__}")
    with tempfile.TemporaryDirectory() as folder:
        data = torch_peers.write_idx(Path(folder), "train", images, labels)
        for model in MODELS:
            turns = [
                (time_kvtrain(options, model, data), time_pytorch(options, model, inputs, targets))
                for _ in range(options.rounds)
            ]
            ours = statistics.median(1000 * own / options.steps for own, _ in turns)
            theirs = statistics.median(1000 * peer / options.steps for _, peer in turns)
            ratio = statistics.median(peer / own for own, peer in turns)
            print(f"{model}: {ours:.3f} ms a step, PyTorch {theirs:.3f} ms: {ratio:.2f}x its speed")


if __name__ == "__main__":
    main()
