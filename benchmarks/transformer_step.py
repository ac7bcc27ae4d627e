"""Times a transformer's training step alone, under DDP and under `DistributedOptimizer`.

Run it as `kvtrain launch -n 2 -s 2 -- python transformer_step.py`. The model has 161 tensors. DDP
uses NCCL if each worker has a GPU of its own, which NCCL needs, and Gloo otherwise. It fails unless
DDP and uncompressed kvtrain reach the same loss.
"""

import argparse
import os
import statistics
import time

import torch
import torch.distributed as dist
from peers.programs import gloo_exit
from torch import nn

import kvtrain
import kvtrain.torch as kvt

LAYERS = 13
WARM_UP = 3


class Transformer(nn.Module):
    def __init__(self, width: int, length: int) -> None:
        super().__init__()
        self.words = nn.Embedding(16 * width, width)
        self.positions = nn.Parameter(torch.zeros(length, width))
        layer = nn.TransformerEncoderLayer(
            width, 8, 4 * width, dropout=0, batch_first=True, norm_first=True
        )
        self.body = nn.TransformerEncoder(
            layer, LAYERS, nn.LayerNorm(width), enable_nested_tensor=False
        )
        self.head = nn.Linear(width, 16 * width, bias=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        """The loss of predicting each token from itself."""
        logits = self.head(self.body(self.words(tokens) + self.positions))
        return nn.functional.cross_entropy(logits.flatten(0, 1), tokens.flatten())


def train(
    options: argparse.Namespace, kv: kvtrain.KVStore, device: torch.device, contender: str
) -> tuple[float, list[float]]:
    """Returns the median step's milliseconds, and each step's loss."""
    torch.manual_seed(0)
    model: nn.Module = Transformer(options.width, options.length).to(device)
    optimizer: torch.optim.Optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    if contender == "DDP":
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    elif contender != "alone":
        optimizer = kvt.DistributedOptimizer(
            optimizer, model, kv, compression=contender, overlap=True, prefix=contender + "/"
        )
    torch.manual_seed(kv.rank)
    tokens = torch.randint(16 * options.width, (options.batch_size, options.length)).to(device)
    kv.barrier()
    times, losses = [], []
    for _ in range(WARM_UP + options.steps):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = model(tokens)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        times.append(1000 * (time.perf_counter() - start))
    if isinstance(optimizer, kvt.DistributedOptimizer):
        optimizer.join()
    return statistics.median(times[WARM_UP:]), losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    parser.add_argument("--width", type=int, default=512)
    parser.add_argument("--length", type=int, default=256)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--steps", type=int, default=10)
    options = parser.parse_args()

    device, backend = torch.device("cpu"), "gloo"
    if options.device == "cuda":
        gpus = torch.cuda.device_count()
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % gpus)
        torch.cuda.set_device(device)
        backend = "nccl" if int(os.environ["LOCAL_WORLD_SIZE"]) <= gpus else "gloo"
    dist.init_process_group(backend)
    labels = {
        "alone": "no communication",
        "DDP": f"DDP over {backend}",
        "none": "kvtrain",
        "2bit-auto": "kvtrain, 2bit-auto",
    }
    with kvtrain.create("dist_sync") as kv:
        results = {contender: train(options, kv, device, contender) for contender in labels}
        ddp_ms, ddp_losses = results["DDP"]
        for contender, (ms, losses) in results.items() if kv.rank == 0 else []:
            print(
                f"{labels[contender]:20}{ms:8.1f} ms a step, {ddp_ms / ms:.2f}x DDP's speed; "
                f"loss {losses[0]:.4f} to {losses[-1]:.4f}",
                flush=True,
            )
        gap = abs(results["none"][1][-1] - ddp_losses[-1])
        if not gap <= 0.01 * (ddp_losses[0] - ddp_losses[-1]):
            raise SystemExit(f"the last losses of kvtrain and DDP differ by {gap:.3g}")
    gloo_exit.leave()


if __name__ == "__main__":
    main()
