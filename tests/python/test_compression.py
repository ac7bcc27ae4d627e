"""What compression must not cost a model. As a script, this file is a worker that trains one."""

import json
import statistics

import pytest
import torch
from jobs import launch, run_job
from torch import nn
from torch.nn import functional

import kvtrain
import kvtrain.torch as kvt


@pytest.mark.parametrize("update_on", ["server", "worker"])
@pytest.mark.parametrize("compression", ["2bit-auto", "topk"])
def test_weights_that_get_no_gradient_stay_where_they_are(compression, update_on):
    first, target = torch.randn(2, 300, 10, generator=torch.Generator().manual_seed(0))
    used = torch.arange(300) % 7 < 3

    def worker(kv):
        model = nn.Embedding.from_pretrained(first.clone(), freeze=False)
        adam = torch.optim.Adam(model.parameters(), 0.03)
        optimizer = kvt.DistributedOptimizer(
            adam, model, kv, compression=compression, update_on=update_on
        )
        ids = used.nonzero().flatten()
        for step in range(60):
            batch = ids[(step + kv.rank) % 3 :: 3]
            optimizer.zero_grad()
            functional.mse_loss(model(batch), target[batch]).backward()
            optimizer.step()
        while_training = model.state_dict()["weight"].clone()
        optimizer.join()
        return while_training, model.weight.detach()

    for weights in run_job(worker)[0]:
        assert torch.equal(weights[~used], first[~used])
        assert (weights - target)[used].norm() < 0.7 * (first - target)[used].norm()


def test_the_servers_adam_keeps_its_steps_length_where_gradients_differ_in_size():
    def distance(kv, compression):
        generator = torch.Generator().manual_seed(0)
        sizes = (0.7 * torch.randn(64, 128, generator=generator)).exp()
        generator.manual_seed(1 + kv.rank)
        model = nn.ParameterList([torch.zeros_like(sizes)])
        adam = torch.optim.Adam(model.parameters())
        optimizer = kvt.DistributedOptimizer(
            adam, model, kv, compression=compression, prefix=compression
        )
        for _ in range(100):
            optimizer.zero_grad()
            gradient = sizes * (0.3 + torch.randn(sizes.shape, generator=generator))
            (model[0] * gradient).sum().backward()
            optimizer.step()
        optimizer.join()
        return model[0].mean().item()

    ratio, _ = run_job(lambda kv: distance(kv, "2bit-auto") / distance(kv, "none"))
    assert ratio == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("kind", [torch.optim.SGD, torch.optim.Adam])
def test_overlap_changes_no_bit_from_the_first_step_on(kind):
    def trained(kv, overlap):
        generator, model = torch.Generator().manual_seed(kv.rank), nn.Linear(64, 64, bias=False)
        nn.init.normal_(model.weight, generator=generator)
        optimizer = kvt.DistributedOptimizer(
            kind(model.parameters(), 0.01), model, kv, compression="2bit-auto", overlap=overlap
        )
        for batch in torch.randn(2, 8, 64, generator=generator):
            optimizer.zero_grad()
            model(batch).square().sum().backward()
            optimizer.step()
        return model.weight.detach()

    plain, overlapped = (run_job(lambda kv, on=on: trained(kv, on))[0] for on in (False, True))
    assert torch.equal(plain, overlapped)


CONTEXT, WIDTH, STEPS = 24, 48, 200


class TiedTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.letters = nn.Parameter(torch.empty(128, WIDTH))
        self.positions = nn.Parameter(torch.empty(CONTEXT, WIDTH))
        layer = nn.TransformerEncoderLayer(
            WIDTH, 3, 4 * WIDTH, dropout=0, batch_first=True, norm_first=True
        )
        self.encoder = nn.TransformerEncoder(
            layer, 2, nn.LayerNorm(WIDTH), enable_nested_tensor=False
        )
        for matrix in filter(lambda each: each.ndim == 2, self.parameters()):
            nn.init.normal_(matrix, std=0.02)

    def forward(self, text):
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT)
        states = functional.embedding(text[:, :-1], self.letters) + self.positions
        logits = self.encoder(states, mask, is_causal=True) @ self.letters.T
        return functional.cross_entropy(logits.flatten(0, 1), text[:, 1:].flatten())


def held_out_loss(kv, compression, seed):
    """Learns to spell a hundred made-up words."""
    torch.manual_seed(0)
    words = torch.randint(1, 27, (100, 6))
    words[:, -1] = 0
    text = words[torch.randint(100, (25_000,))].view(-1, CONTEXT + 1)
    torch.manual_seed(10 * seed + kv.rank)
    model = TiedTransformer()
    adam = torch.optim.AdamW(model.parameters(), 3e-3)
    optimizer = kvt.DistributedOptimizer(
        adam, model, kv, compression=compression, prefix=f"{compression}-{seed}"
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 3e-3, STEPS, pct_start=0.1, anneal_strategy="linear", cycle_momentum=False
    )
    for _ in range(STEPS):
        optimizer.zero_grad()
        model(text[torch.randint(200, len(text), (8,))]).backward()
        optimizer.step()
        schedule.step()
    optimizer.join()
    return model(text[:200]).item()


def test_a_short_run_of_a_transformer_with_tied_embeddings_loses_little(tmp_path):
    launch(__file__, cwd=tmp_path)
    losses = json.loads((tmp_path / "losses.json").read_text())
    ratios = [coded / whole for whole, coded in losses]
    assert statistics.median(ratios) < 1.02, losses


if __name__ == "__main__":
    with kvtrain.create() as store:
        pairs = [
            [held_out_loss(store, codec, seed) for codec in ("none", "2bit-auto")]
            for seed in range(5)
        ]
        if store.rank == 0:
            with open("losses.json", "w") as file:
                json.dump(pairs, file)
