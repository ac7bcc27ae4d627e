"""Predicts clicks from a user, an item and the user's last items, with a collection of tables.

The item and the history share a table, and each batch's rows are fetched during the batch before.
The clicks are made up: a user clicks on the items of one genre.

kvtrain launch -n 2 -s 2 -- python recommender.py
"""

import itertools
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

import kvtrain
import kvtrain.torch as kvt

USERS, GENRES, ITEMS_IN_GENRE, BATCH_SIZE = 1000, 4, 50, 256


def make_batch() -> tuple[dict[str, Any], torch.Tensor]:
    def items_of(genres: torch.Tensor) -> torch.Tensor:
        return genres * ITEMS_IN_GENRE + torch.randint(ITEMS_IN_GENRE, genres.shape)

    users, shown = torch.randint(USERS, (BATCH_SIZE, 1)), torch.randint(GENRES, (BATCH_SIZE, 1))
    lengths = torch.randint(6, (BATCH_SIZE,))
    history = items_of((users[:, 0] % GENRES).repeat_interleave(lengths))
    features = {
        "user": users,
        "item": items_of(shown),
        "history": (history, lengths.cumsum(0) - lengths),
    }
    return features, (users % GENRES == shown).float()


class Recommender(nn.Module):
    def __init__(self, kv: kvtrain.KVStore) -> None:
        super().__init__()
        self.tables = kvt.EmbeddingBagCollection(
            kv,
            {"user": 8, "item": 16},
            optimizer=kvtrain.optim.RowAdagrad(lr=0.2),
            mode="mean",
            features={"history": "item"},
        )
        self.top = nn.Sequential(nn.Linear(8 + 16 + 16, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, features: dict[str, Any]) -> torch.Tensor:
        return self.top(torch.cat(list(self.tables(features).values()), dim=1))


kv = kvtrain.create()
torch.manual_seed(kv.rank)
model = Recommender(kv)
optimizer = kvt.DistributedOptimizer(torch.optim.Adam(model.parameters(), 0.01), model, kv)
batches = (make_batch() for _ in range(150))
for (features, clicks), (upcoming, _) in itertools.pairwise(batches):
    optimizer.zero_grad()
    loss = F.binary_cross_entropy_with_logits(model(features), clicks)
    model.tables.prefetch(upcoming)
    loss.backward()
    optimizer.step()
optimizer.join()

if kv.rank == 0:
    features, clicks = make_batch()
    print(f"accuracy {((model.eval()(features) > 0) == clicks).float().mean():.3f}")
