"""Trains a GPT of 115,000 parameters with local steps, so that it sends a thousandth of the bytes.

kvtrain launch -n 2 -- python gpt.py

The text is the Free On-line Dictionary of Computing, edited by Denis Howe, from Debian's package
dict-foldoc. Each byte of it is a token.
"""

import argparse
import gzip
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

import kvtrain
import kvtrain.torch as kvt

TEXT = Path("/usr/share/dictd/foldoc.dict.dz")
CONTEXT, WIDTH, HEADS, LAYERS = 32, 64, 4, 2
# The sequences in one step, of all workers together.
BATCH = 16
STEPS, LR = 3024, 4e-3

# In place of position embeddings, each head's attention falls with the distance.
_distance = torch.arange(CONTEXT)[:, None] - torch.arange(CONTEXT)
_slopes = 0.5 ** torch.arange(HEADS).view(1, -1, 1, 1)
ALIBI = (-_slopes * _distance).masked_fill(_distance < 0, -torch.inf)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attend = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width, bias=False))
        self.project = nn.Linear(width, width, bias=False)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, 4 * width, bias=False),
            nn.ReLU(),
            nn.Linear(4 * width, width, bias=False),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        query, key, value = self.attend(x).unflatten(2, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        heads = functional.scaled_dot_product_attention(query, key, value, ALIBI)
        x = x + self.project(heads.transpose(1, 2).flatten(2))
        return x + self.mlp(x)


class GPT(nn.Module):
    def __init__(self, width: int = WIDTH) -> None:
        super().__init__()
        self.tokens = nn.Embedding(256, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(LAYERS)), nn.LayerNorm(width))
        self.head = nn.Linear(width, 256, bias=False)
        self.head.weight = nn.init.normal_(self.tokens.weight, std=width**-0.5)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        """The loss of predicting each token of these sequences from those before it."""
        logits = self.head(self.blocks(self.tokens(text[:, :-1])))
        return functional.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())


def sequences() -> tuple[torch.Tensor, torch.Tensor]:
    """The text in sequences, for training and, every 100th of them, for validation."""
    text = bytearray(b" ".join(gzip.decompress(TEXT.read_bytes()).split()))
    cut = torch.frombuffer(text, dtype=torch.uint8).unfold(0, CONTEXT + 1, CONTEXT + 1).long()
    held_out = torch.arange(len(cut)) % 100 == 0
    return cut[~held_out], cut[held_out]


def batches(
    text: torch.Tensor, rank: int, workers: int, seed: int, size: int = BATCH
) -> Iterator[torch.Tensor]:
    """One worker's share of each step's sequences. None of them comes twice."""
    order = torch.randperm(len(text), generator=torch.Generator().manual_seed(seed))
    return (text[batch[rank::workers]] for batch in order.split(size))


def adamw(model: nn.Module, lr: float) -> torch.optim.Optimizer:
    return torch.optim.AdamW(model.parameters(), lr, (0.9, 0.99), weight_decay=0.1, fused=True)


def schedule(optimizer: torch.optim.Optimizer, steps: int) -> torch.optim.lr_scheduler.LambdaLR:
    """Warms up for a twentieth of the steps, and then falls to zero."""
    return torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(20 * (step + 1) / steps, (1 - step / steps) / 0.95)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--local-steps", type=int, default=72)
    parser.add_argument("--compression", default="2bit-auto")
    parser.add_argument("--steps", type=int, default=STEPS)
    flags = parser.parse_args()

    kv = kvtrain.create()
    torch.manual_seed(0)
    model = GPT()
    optimizer = kvt.DistributedOptimizer(
        adamw(model, LR), model, kv, compression=flags.compression, local_steps=flags.local_steps
    )
    scheduler = schedule(optimizer, flags.steps)
    train, valid = sequences()
    before = kv.stats().bytes_pushed
    own = batches(train, kv.rank, kv.num_workers, seed=0)
    for _, batch in zip(range(flags.steps), own, strict=False):
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()
        scheduler.step()
    optimizer.join()

    sent = kv.stats().bytes_pushed - before
    whole = 4 * flags.steps * sum(parameter.numel() for parameter in model.parameters())
    if kv.rank == 0:
        with torch.no_grad():
            print(f"validation loss {model(valid):.3f}; sent {sent:,} bytes instead of {whole:,}")


if __name__ == "__main__":
    main()
