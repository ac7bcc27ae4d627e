"""Trains a two-tower retrieval model on a stream of clicks, in order of time, and stops by recall.

One tower embeds the user and the other the item, so that a user is near the items that they click.
Both are tables on the servers. The clicks are made up: ten days train, and the next one validates.

kvtrain launch -n 2 -s 2 --job-dir run -- python two_tower.py
"""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F

import kvtrain
import kvtrain.torch as kvt

USERS, GENRES, ITEMS_IN_GENRE, CLICKS_A_DAY = 500, 20, 10, 2000
CATALOGUE = torch.arange(GENRES * ITEMS_IN_GENRE)


class Clicks(torch.utils.data.IterableDataset):
    """Each user mostly clicks on one genre, and on some day may move on to the next."""

    def __init__(self, days: range) -> None:
        self.days = days

    def __iter__(self) -> Iterator[dict[str, int]]:
        for day in self.days:
            random = np.random.default_rng(day)
            for user in random.integers(USERS, size=CLICKS_A_DAY).tolist():
                genre = (user + (day > user % 47)) % GENRES
                if random.random() < 0.1:
                    genre = random.integers(GENRES)
                yield {
                    "user": user,
                    "item": genre * ITEMS_IN_GENRE + random.integers(ITEMS_IN_GENRE),
                }


class TwoTower(torch.nn.Module):
    def __init__(self, kv: kvtrain.KVStore) -> None:
        super().__init__()
        self.users = kvt.Embedding(kv, "users", dim=32)
        self.items = kvt.Embedding(kv, "items", dim=32)

    def forward(self, user: torch.Tensor, item: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.users(user), self.items(item)


def in_batch_softmax(output: tuple[torch.Tensor, torch.Tensor], _: torch.Tensor) -> torch.Tensor:
    """Each user's negatives are the items that the batch's other users clicked."""
    users, items = output
    return F.cross_entropy(users @ items.T, torch.arange(len(users)))


def recall_at_10(outputs: tuple[torch.Tensor, torch.Tensor], clicked: torch.Tensor) -> torch.Tensor:
    """How often the clicked item is among the user's ten nearest in the whole catalogue."""
    nearest = (outputs[0] @ model.items(CATALOGUE).T).topk(10).indices
    return (CATALOGUE[nearest] == clicked[:, None]).any(dim=1).float().mean()


kv = kvtrain.create()
model = TwoTower(kv)
trainer = kvt.Trainer(
    model,
    torch.optim.Adagrad(model.parameters(), lr=0.1),
    in_batch_softmax,
    kv,
    target="item",
    metrics={"recall@10": recall_at_10},
    monitor="recall@10",
    mode="max",
)
# Every worker passes the whole stream, and trains on its own batches of it.
trainer.fit(Clicks(range(10)), Clicks(range(10, 11)), batch_size=256, patience=2)
