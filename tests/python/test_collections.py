import copy
import functools
import pickle

import pytest
import torch
import torch.nn.functional as F
from jobs import run_job
from safetensors.torch import load_file
from torch import nn
from torch_cases import seeded

import kvtrain
import kvtrain.torch as kvt
from kvtrain import optim
from kvtrain.torch.export import export

assert_close = functools.partial(torch.testing.assert_close, atol=1e-5, rtol=0)

DIMS = {"users": 4, "items": 6, "tags": 2}
SHARED = {"history": "items"}
TABLE_OF = {name: name for name in DIMS} | SHARED
IDS = 30


def batch(step, rank=0):
    generator = torch.Generator().manual_seed(1000 * step + rank)
    ids = functools.partial(torch.randint, IDS, generator=generator)
    return {
        "users": ids((4, 1)),
        "items": ids((4, 3)),
        "tags": (ids((5,)), torch.tensor([0, 2, 2, 3])),
        "history": (ids((7,)), torch.tensor([0, 1, 4, 7])),
    }


class Separate(nn.ModuleDict):
    """What a collection stands for."""

    def __init__(self, kv, optimizer, **options):
        options = {"mode": "sum"} | options
        super().__init__(
            {
                f"_{name}": kvt.EmbeddingBag(kv, name, dim, optimizer, **options)
                for name, dim in DIMS.items()
            }
        )
        self.tables = {bag.table.name: bag.table for bag in self.values()}

    def forward(self, features):
        return {
            name: self[f"_{TABLE_OF[name]}"](*(each if isinstance(each, tuple) else [each]))
            for name, each in features.items()
        }


def together(kv, optimizer=None, **options):
    return kvt.EmbeddingBagCollection(kv, DIMS, optimizer, features=SHARED, **options)


class Model(nn.Module):
    def __init__(self, tables):
        super().__init__()
        self.tables = tables
        self.head = seeded(nn.Linear(18, 1), 0)

    def forward(self, features):
        return self.head(torch.cat(list(self.tables(features).values()), 1).tanh())


def contents(module):
    stored = {name: table.contents() for name, table in module.tables.items()}
    return {name: (each.ids.tolist(), torch.from_numpy(each.rows)) for name, each in stored.items()}


def assert_same(first, second):
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def wrapped(kv, tables, **options):
    model = Model(tables)
    inner = torch.optim.Adam(model.parameters(), 0.1)
    return model, kvt.DistributedOptimizer(inner, model, kv, **options)


def train(model, optimizer, steps, prefetches=False):
    for step in steps:
        if prefetches:
            model.tables.prefetch(batch(step + 1, optimizer.kv.rank))
        model(batch(step, optimizer.kv.rank)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_and_their_gradients_match_torchs(kv, mode, dtype):
    tables = together(kv, mode=mode, init_scale=1, padding_idx=3).to(dtype)
    matrices = {
        name: torch.from_numpy(table.pull(range(IDS))).to(dtype).requires_grad_()
        for name, table in tables.tables.items()
    }
    features = batch(0)
    features["items"][0, :2] = 3
    if mode == "sum":
        features["history"] += (torch.arange(7, dtype=dtype) / 7,)
    expected = {}
    for name, given in features.items():
        ids, offsets, weights, *_ = *(given if isinstance(given, tuple) else [given]), None, None
        matrix = matrices[TABLE_OF[name]]
        expected[name] = F.embedding_bag(
            ids, matrix, offsets, mode=mode, per_sample_weights=weights, padding_idx=3
        )
    optimizer = kvt.DistributedOptimizer(torch.optim.SGD(tables.parameters(), 0.1), tables, kv)
    outputs = tables(features)
    assert_close(outputs, expected)
    for each in (outputs, expected):
        torch.cat(list(each.values()), 1).square().sum().backward()
    optimizer.step()
    for name, matrix in matrices.items():
        stepped = (matrix - 0.1 * matrix.grad).detach().float()
        assert_close(torch.from_numpy(tables.tables[name].pull(range(IDS))), stepped)
        assert 3 not in tables.tables[name].contents().ids


def test_weights_get_their_gradient(kv):
    tables = together(kv, init_scale=1).requires_grad_(False)
    weights = torch.ones(1, 2, requires_grad=True)
    tables({"users": (torch.tensor([[5, 9]]), None, weights)})["users"].sum().backward()
    assert_close(weights.grad[0], torch.from_numpy(tables.tables["users"].pull([5, 9])).sum(1))


class Jagged:
    """The part of TorchRec's KeyedJaggedTensor that a collection uses."""

    def __init__(self, keys, values, offsets, weights=None):
        self.keys = lambda: keys
        self.values = lambda: torch.tensor(values)
        self.offsets = lambda: torch.tensor(offsets, dtype=torch.int32)
        self.weights_or_none = lambda: weights and torch.tensor(weights)


def test_a_keyed_jagged_tensor_gives_what_a_dict_does(kv):
    keys, values = ["history", "unknown", "users"], [1, 2, 3, 4, 5, 6]
    offsets, weights = [0, 2, 3, 3, 4, 4, 6], [0.5, 1.0, 1.5, 2.0, 2.5, 3.0]
    plain = {
        "history": (torch.tensor([1, 2, 3]), torch.tensor([0, 2]), torch.tensor(weights[:3])),
        "users": (torch.tensor([5, 6]), torch.tensor([0, 0]), torch.tensor(weights[4:])),
    }
    sequences = kvt.EmbeddingCollection(kv, DIMS, features=SHARED)
    for tables in (together(kv), sequences):
        assert_same(tables(Jagged(keys, values, offsets, weights)), tables(plain))
    ids = torch.tensor([[[4, 7]], [[7, 2**63 - 1]]])
    assert_same(
        sequences({"tags": ids})["tags"].detach().numpy(), sequences.tables["tags"].pull(ids)
    )


def accumulated(model, optimizer):
    for step in range(0, 6, 2):
        losses = [model(batch(step + more, optimizer.kv.rank)).sum() for more in range(2)]
        for loss in losses:
            loss.backward()
        optimizer.step()


def with_unused_features(model, optimizer):
    """Adam would show a step that is taken with zeros, and so would the stored ids."""
    for step, used in enumerate([["users", "history"], ["items"], ["tags", "users"], ["items"]]):
        features = batch(step, optimizer.kv.rank)
        outputs = model.tables(features if step % 2 == 0 else {"items": features["items"]})
        sum(outputs[name].tanh().sum() for name in used).backward()
        optimizer.step()


def scheduled_and_uneven(model, optimizer):
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    for step in range(2 + 2 * optimizer.kv.rank):
        train(model, optimizer, [step])
        scheduler.step()


def synchronized(model, optimizer):
    for step in range(3):
        model(batch(step, optimizer.kv.rank)).sum().backward()
        optimizer.synchronize()
        assert nn.utils.clip_grad_norm_(model.parameters(), 0.1) > 0.1
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.parametrize(
    ("steps", "table_options", "options"),
    [
        (accumulated, {"mode": "mean"}, {}),
        (with_unused_features, {}, {}),
        (with_unused_features, {"mode": "max", "ttl_steps": 1}, {}),
        (scheduled_and_uneven, {"min_count": 2, "max_rows": 50}, {"max_grad_norm": 0.01}),
        (scheduled_and_uneven, {"compression": "2bit-auto"}, {}),
        (synchronized, {}, {"update_on": "worker"}),
    ],
)
def test_a_collection_trains_as_separate_tables_do(steps, table_options, options):
    def worker(make, kv):
        rule = optim.Adam(lr=0.1, eps=0.01)
        model, optimizer = wrapped(kv, make(kv, rule, **table_options), **options)
        steps(model, optimizer)
        optimizer.join()
        return contents(model.tables)

    results = [run_job(functools.partial(worker, make))[0] for make in (together, Separate)]
    assert any(ids for ids, _ in results[0].values())
    assert_close(*results)


@pytest.mark.parametrize("table_options", [{}, {"max_rows": 60}, {"compression": "2bit-auto"}])
def test_prefetching_changes_no_bit(table_options, tmp_path):
    def worker(prefetches, kv):
        clipping = {"max_grad_norm": 0.01} if "max_rows" in table_options else {}
        model, optimizer = wrapped(kv, together(kv, **table_options), **clipping)
        run = functools.partial(train, model, optimizer, prefetches=prefetches)
        run(range(3))
        kv.save(tmp_path / str(prefetches))
        saved = copy.deepcopy(model.state_dict())
        run(range(3, 5 + 2 * kv.rank))
        optimizer.join()
        run(range(5, 7))
        model.load_state_dict(saved)
        run(range(7, 9))
        kv.load(tmp_path / str(prefetches))
        run([9, 20, 21])
        return contents(model.tables), model.eval()(batch(22, kv.rank))

    assert_same(*(run_job(functools.partial(worker, each)) for each in (True, False)))


def test_a_step_is_one_message_whose_reply_has_only_the_rows_that_changed(kv):
    tables = kvt.EmbeddingCollection(kv, {str(name): 64 for name in range(26)}, optim.SGD(lr=1))
    optimizer = kvt.DistributedOptimizer(torch.optim.SGD(tables.parameters()), tables, kv)
    now, then = ({name: torch.arange(at, at + 20) for name in tables.tables} for at in (0, 18))
    stats = [kv.stats()]
    tables.prefetch(then)
    outputs = tables(now)
    stats.append(kv.stats())
    sum(each.sum() for each in outputs.values()).backward()
    optimizer.step()
    rows = tables(then)["7"].detach().numpy()
    stats.append(kv.stats())
    assert_same(rows, tables.tables["7"].pull(then["7"]))
    assert [each.pulls - stats[0].pulls for each in stats] == [0, 2, 3]
    assert stats[2].messages - stats[1].messages == 1
    assert stats[2].bytes_pulled - stats[1].bytes_pulled < 26 * 20 * 64 * 4 / 4


@pytest.mark.parametrize("kind", ["dist_async", "dist_ssp"])
def test_an_asynchronous_lookup_has_the_workers_own_pushes(kind):
    def worker(kv):
        tables = together(kv, optim.SGD(lr=1), init="zeros")
        optimizer = kvt.DistributedOptimizer(torch.optim.SGD(tables.parameters()), tables, kv)
        own = {"tags": torch.tensor([[kv.rank]])}
        for step in range(5):
            output = tables(own)["tags"]
            assert output.tolist() == [[-step] * 2]
            tables.prefetch(own)
            output.sum().backward()
            optimizer.step()

    run_job(worker, type=kind)


def test_a_call_on_one_table_follows_the_collections_push():
    def worker(kv):
        tables = together(kv, optim.SGD(lr=1), init="zeros")
        optimizer = kvt.DistributedOptimizer(torch.optim.SGD(tables.parameters()), tables, kv)
        users, features = tables.tables["users"], {"users": torch.tensor([[1]])}
        for step in range(1, 20):
            tables(features)["users"].sum().backward()
            optimizer.step()
            assert users.pull(1)[0] == 1 - 2 * step
            users.push([1], torch.ones(1, 4), weight=1)
            assert tables(features)["users"][0, 0] == -2 * step

    run_job(worker)


def test_state_dicts_copies_and_exports_hold_every_table(kv):
    model, optimizer = wrapped(kv, together(kv, padding_idx=3))
    train(model, optimizer, range(2))
    saved = copy.deepcopy([model.state_dict(), optimizer.state_dict()])
    names = {f"{name}.{part}" for name in DIMS for part in ("ids", "rows")}
    assert {key.removeprefix("tables.") for key in saved[0]} == names | {"head.weight", "head.bias"}
    assert len(export(model)[1]) == len(DIMS)
    copied = pickle.loads(pickle.dumps(model))
    for training in (False, True):
        assert_same(copied.train(training)(batch(5)), model.train(training)(batch(5)))

    train(model, optimizer, range(2, 4))
    expected = contents(model.tables)
    model.load_state_dict(saved[0])
    optimizer.load_state_dict(saved[1])
    train(model, optimizer, range(2, 4))
    assert_same(contents(model.tables), expected)


def test_a_checkpoint_of_separate_tables_resumes_as_a_collection(tmp_path):
    def worker(make, kv):
        model, optimizer = wrapped(kv, make(kv, optim.Adagrad(lr=0.1)))
        if make is Separate:
            train(model, optimizer, range(2))
            kv.save(tmp_path)
        else:
            kv.load(tmp_path)
        train(model, optimizer, range(2, 4))
        return contents(model.tables)

    assert_close(*(run_job(functools.partial(worker, make))[0] for make in (Separate, together)))


def test_the_trainer_fits_and_exports_a_collection(tmp_path):
    def example(id):
        features = {name: torch.tensor([id % 2, 2 + id % 7]) for name in TABLE_OF}
        return features, torch.tensor([id % 2.0])

    def worker(kv):
        model, examples = Model(together(kv)), [example(id) for id in range(101)]
        optimizer = torch.optim.Adam(model.parameters(), 0.05)
        trainer = kvt.Trainer(model, optimizer, F.binary_cross_entropy_with_logits, kv, tmp_path)
        trainer.fit(examples, examples, epochs=3, batch_size=8, check_data=False)

    run_job(worker)
    with kvtrain.create("local") as kv:
        model = Model(together(kv))
        model.load_state_dict(load_file(tmp_path / "model.safetensors"))
        features, labels = torch.utils.data.default_collate([example(id) for id in range(14)])
        assert torch.equal(model.eval()(features) > 0, labels > 0)


def test_evaluation_reads_zeros_and_a_compiled_model_trains(kv):
    model, optimizer = wrapped(kv, together(kv))
    assert not any(each.any() for each in model.eval().tables(batch(0)).values())
    torch.compile(model.train(), backend="eager")(batch(0)).sum().backward()
    optimizer.step()
    assert contents(model.tables)["users"][0] == batch(0)["users"].unique().tolist()


ONE = torch.tensor([1])


@pytest.mark.parametrize(
    ("features", "error", "text"),
    [
        ({"other": ONE}, KeyError, "feature 'other' has no table"),
        ({"users": ONE}, ValueError, "feature 'users'.*1-D without offsets"),
        ({"users": torch.ones(1, 1)}, TypeError, "feature 'users'.*float32"),
        ({"users": ONE[None].to("meta")}, TypeError, "meta device"),
        ({"users": (ONE, ONE)}, ValueError, "offsets must rise from 0"),
        ({"users": (ONE, torch.tensor([0, 5]))}, ValueError, "offsets must rise from 0"),
        ({"users": (ONE[None], None, torch.ones(2))}, ValueError, "weights have shape"),
        (Jagged(["users", "tags"], [1], [0, 1]), ValueError, "same number of bags"),
        (Jagged(["users", "tags"], [1], [0, 2, 1]), ValueError, "offsets must rise"),
        (Jagged(["other"], [1], [0, 1]), KeyError, "none of the features"),
        (ONE, TypeError, "must be a dict"),
    ],
)
def test_wrong_features_are_named_and_leave_the_collection_usable(kv, features, error, text):
    tables = together(kv)
    with pytest.raises(error, match=text):
        tables(features)
    assert tables({"users": torch.zeros(0, 2, dtype=torch.int32)})["users"].shape == (0, 4)


def test_a_collections_tables_must_agree(kv):
    with pytest.raises(ValueError, match="table 'items', which is not listed"):
        kvt.EmbeddingCollection(kv, {"users": 4}, features=SHARED)
    kv.table("tags", 2, optim.SGD(lr=1))
    with pytest.raises(ValueError, match="need the same optimizer"):
        together(kv)
