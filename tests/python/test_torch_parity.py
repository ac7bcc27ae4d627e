"""Two launched workers against one PyTorch process that trains on their joined batches."""

import functools

import pytest
import torch
import torch_cases as cases
from jobs import launch


@pytest.fixture(scope="module")
def workers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parity")
    launch(cases.__file__, folder)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


def assert_close(actual, expected):
    print("largest difference:", (actual - expected).abs().max().item())
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", cases.OPTIMIZERS)
def test_two_groups_and_a_scheduler_match_step_for_step(workers, name):
    model = cases.network()
    expected = cases.train(
        model, [cases.in_two_groups(cases.OPTIMIZERS[name], model)], cases.joined
    )
    assert (expected[-1] - expected[0]).abs().max() > 1e-3
    assert torch.equal(workers[0][name], workers[1][name])
    assert_close(workers[0][name], expected)


@pytest.mark.parametrize("name", cases.TABLE_OPTIMIZERS)
def test_a_table_matches_a_sparse_embedding(workers, name):
    first, history, last = workers[1][f"table {name}"]
    model = cases.plain_lookup(first)
    optimizers = [
        torch.optim.SGD(model.head.parameters(), 0.1),
        cases.TABLE_OPTIMIZERS[name][1](model.embedding.parameters()),
    ]
    assert_close(history, cases.train(model, optimizers, functools.partial(cases.joined, ids=True)))
    assert (last - first).abs().max() > 0.1
    assert_close(last, model.embedding.weight.detach())
