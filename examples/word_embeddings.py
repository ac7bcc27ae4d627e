"""Learns word vectors by skip-gram with negative sampling.

A word's id is a hash of it, so the tables need no vocabulary, and workers need not share one.

kvtrain launch -n 2 -s 2 -- python word_embeddings.py --near king book1.txt book2.txt
"""

import argparse
import hashlib
import re
from pathlib import Path

import torch
from torch.nn.functional import cosine_similarity, logsigmoid

import kvtrain
import kvtrain.torch as kvt


def ids_of(words: list[str]) -> torch.Tensor:
    digests = (hashlib.blake2b(word.encode(), digest_size=8).digest() for word in words)
    return torch.tensor([int.from_bytes(digest, "little", signed=True) for digest in digests])


class SkipGram(torch.nn.Module):
    def __init__(self, kv: kvtrain.KVStore) -> None:
        super().__init__()
        self.words = kvt.Embedding(kv, "words", dim=32)
        self.contexts = kvt.Embedding(kv, "contexts", dim=32)

    def forward(self, word: torch.Tensor, near: torch.Tensor, noise: torch.Tensor) -> torch.Tensor:
        vector = self.words(word)
        near_score = (vector * self.contexts(near)).sum(-1)
        noise_scores = (vector[:, None] * self.contexts(noise)).sum(-1)
        return -(logsigmoid(near_score) + logsigmoid(-noise_scores).sum(-1)).mean()


parser = argparse.ArgumentParser()
parser.add_argument("files", type=Path, nargs="+", help="UTF-8 text")
parser.add_argument("--near", required=True, help="the word whose neighbours are printed")
parser.add_argument("--epochs", type=int, default=5)
flags = parser.parse_args()
text = [
    word for file in flags.files for word in re.findall(r"\w+", file.read_text("utf-8").lower())
]
if flags.near not in text:
    parser.error(f"{flags.near!r} is not among the text's words, which are in lower case")

kv = kvtrain.create()
torch.manual_seed(kv.rank)
ids = ids_of(text).tensor_split(kv.num_workers)[kv.rank]
pairs = torch.cat([torch.stack([ids[:-gap], ids[gap:]], dim=1) for gap in (1, 2)])
pairs = torch.cat([pairs, pairs.flip(1)])

model = SkipGram(kv)
optimizer = kvt.DistributedOptimizer(torch.optim.Adagrad(model.parameters(), lr=0.1), model, kv)
for _ in range(flags.epochs):
    for batch in pairs[torch.randperm(len(pairs))].split(1024):
        optimizer.zero_grad()
        model(batch[:, 0], batch[:, 1], ids[torch.randint(len(ids), (len(batch), 5))]).backward()
        optimizer.step(weight=len(batch))
    optimizer.join()

if kv.rank == 0:
    others = sorted(set(text) - {flags.near})
    vectors = model.eval().words(ids_of([flags.near, *others]))
    nearest = cosine_similarity(vectors[:1], vectors[1:]).argsort(descending=True)[:5]
    print(f"near {flags.near}:", *(others[index] for index in nearest))
