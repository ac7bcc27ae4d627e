import pytest
import torch
from torch import nn
from torch_cases import seeded

import kvtrain
import kvtrain.torch as kvt

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


class Recommender(nn.Module):
    """Has each kind of table, and a row of four from each."""

    def __init__(self, kv, mode):
        super().__init__()
        self.rows = kvt.Embedding(kv, "rows", 4)
        self.bags = kvt.EmbeddingBag(kv, "bags", 4, mode=mode)
        self.sequences = kvt.EmbeddingCollection(kv, {"history": 4})
        self.features = kvt.EmbeddingBagCollection(kv, {"users": 4, "tags": 4}, mode=mode)
        self.head = seeded(nn.Linear(20, 1), 0)

    def forward(self, ids):
        offsets = torch.arange(0, ids.numel(), ids.shape[1], device=ids.device)
        pooled = self.features({"users": ids, "tags": (ids.flatten(), offsets)})
        history = self.sequences({"history": ids})["history"]
        parts = [self.rows(ids[:, 0]), self.bags(ids), history.sum(1), *pooled.values()]
        return self.head(torch.cat(parts, 1).tanh())


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_tables_train_on_a_gpu_as_on_the_cpu(mode):
    batches = torch.randint(30, (6, 16, 3), generator=torch.Generator().manual_seed(0))

    def outputs(device):
        with kvtrain.create("local") as kv:
            model = Recommender(kv, mode).to(device)
            inner = torch.optim.SGD(model.parameters(), 0.1)
            optimizer = kvt.DistributedOptimizer(inner, model, kv)
            seen = []
            for ids in batches.to(device):
                optimizer.zero_grad()
                seen.append(model(ids))
                (seen[-1] - 1).square().mean().backward()
                optimizer.step()
            return torch.stack(seen).detach().cpu()

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.testing.assert_close(outputs("cuda"), outputs("cpu"), atol=1e-4, rtol=0)
