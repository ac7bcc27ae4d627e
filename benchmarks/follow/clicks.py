"""Generated clicks, whose pattern may drift."""

import numpy as np
from pipeline import LABEL

USERS, ITEMS, TRAITS = 2000, 300, 4


class Clicks:
    """A click follows the item's appeal, the match of the user's tastes to its traits, and price.

    The items' appeal and traits wander, and lose a factor of e of their correlation with their past
    in every `drift_examples`.
    """

    def __init__(self, drift_examples: float = np.inf, seed: int = 0) -> None:
        self.drift_examples = drift_examples
        self.random = np.random.default_rng(seed)
        self.tastes = 0.6 * self.random.normal(size=(USERS, TRAITS))
        self.items = self.random.normal(size=(ITEMS, 1 + TRAITS))

    def draw(self, count: int) -> dict[str, np.ndarray]:
        kept = np.exp(-count / self.drift_examples)
        noise = self.random.normal(size=self.items.shape)
        self.items = kept * self.items + np.sqrt(1 - kept**2) * noise
        users = (USERS * self.random.random(count) ** 2).astype(int)
        items = (ITEMS * self.random.random(count) ** 2).astype(int)
        prices = self.random.uniform(1, 100, count).round(2)
        match = (self.tastes[users] * self.items[items, 1:]).sum(1)
        logits = self.items[items, 0] + match - prices / 100 - 0.5
        clicks = self.random.random(count) < 1 / (1 + np.exp(-logits))
        return {"user": users, "item": items, "price": prices, LABEL: clicks.astype(int)}
