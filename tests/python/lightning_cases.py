"""The two workers of test_lightning.py."""

import contextlib
import logging
import os
import shutil
import signal
import warnings
from pathlib import Path
from unittest import mock

import lightning as L
import pytest
import torch
from framework_runs import run_cases
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.strategies import DDPStrategy, SingleDeviceStrategy
from torch import nn

import kvtrain
import kvtrain.torch as kvt
from kvtrain.lightning import KVTrainStrategy


def loader(count, seed):
    starts = torch.randint(64, (count, 1), generator=torch.Generator().manual_seed(seed))
    data, rank = (starts + torch.arange(9)) % 64, int(os.environ.get("LOCAL_RANK", 0))
    # In order, since Lightning shuffles the first epoch after a resume as it did the first of all.
    sampler = torch.utils.data.DistributedSampler(data, 2, rank, shuffle=False)
    return torch.utils.data.DataLoader(data, batch_size=4, sampler=sampler)


class Model(L.LightningModule):
    """Predicts the number that follows eight others."""

    def __init__(self, table_limit=None, kv=None):
        super().__init__()
        torch.manual_seed(0)
        self.rows, self.table_limit, self.kv = torch.randn(64, 32), table_limit, kv
        self.block = nn.TransformerEncoderLayer(32, 2, 64, dropout=0.0, batch_first=True)
        # A bias before a normalization has a gradient of mere rounding errors, which Adam follows.
        self.head = nn.Sequential(nn.Tanh(), nn.BatchNorm1d(32), nn.Linear(32, 64))
        self.words = None
        self.figures = {"loss": [], "grad_norm": [], "eval_loss": []}

    def configure_model(self):
        if self.words is None and self.table_limit:
            kv = self.kv or self.trainer.strategy.kv
            self.words = kvt.Embedding.from_pretrained(kv, "words", self.rows, freeze=False)
            self.words.max_state_dict_bytes = self.table_limit
        elif self.words is None:
            self.words = nn.Embedding.from_pretrained(self.rows, freeze=False)

    def loss(self, ids):
        logits = self.head(self.block(self.words(ids[:, :-1])).flatten(0, 1))
        return nn.functional.cross_entropy(logits, ids[:, 1:].flatten())

    def training_step(self, batch):
        loss = self.loss(batch)
        self.figures["loss"].append(loss.item())
        return loss

    def on_before_optimizer_step(self, optimizer):
        self.figures["grad_norm"].append(self.head[2].weight.grad.norm().item())

    def validation_step(self, batch):
        self.log("eval_loss", self.loss(batch), sync_dist=True)

    def on_validation_end(self):
        self.figures["eval_loss"].append(self.trainer.callback_metrics["eval_loss"].item())

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 3e-3, eps=1e-5)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.1, total_iters=50)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class AdagradModel(Model):
    """Adagrad leaves the rows that a step does not touch alone, as a table does."""

    def configure_optimizers(self):
        return torch.optim.Adagrad(self.parameters(), 0.03, eps=1e-5)


class ManualModel(Model):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch):
        self.manual_backward(super().training_step(batch))
        for optimizer in self.optimizers():
            self.clip_gradients(optimizer, 0.1, "norm")
            optimizer.step()
            optimizer.zero_grad()

    def on_before_optimizer_step(self, optimizer):
        pass

    def configure_optimizers(self):
        rest = [*self.words.parameters(), *self.block.parameters()]
        return torch.optim.SGD(rest, 0.5, momentum=0.5), torch.optim.Adafactor(
            self.head.parameters()
        )


def trainer_of(strategy, folder=None, saving=None, **settings):
    """An epoch has 9 batches for each worker, so 5 steps, and its last batch is short."""
    saving = {"filename": "{step}", "save_top_k": -1} | (saving or {})
    defaults = {"max_steps": 50, "accumulate_grad_batches": 2, "gradient_clip_val": 0.1}
    return L.Trainer(
        strategy=strategy,
        accelerator="cpu",
        devices=2,
        callbacks=[ModelCheckpoint(folder, **saving)] if folder else [],
        enable_checkpointing=bool(folder),
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        **defaults | settings,
    )


def history(trainer, model=None, resume=None):
    model = model or Model()
    trainer.fit(model, loader(67, 0), loader(8, 1), ckpt_path=resume)
    trainer.strategy.barrier()
    dense = [each for name, each in model.named_parameters() if "words" not in name]
    return model.figures | {"sum": sum(each.double().sum().item() for each in dense)}


def on_servers(**options):
    return KVTrainStrategy(update_on="server", **options)


def parity():
    return {
        "ddp": history(trainer_of("ddp", "ddp")),
        "kvtrain": history(trainer_of(KVTrainStrategy(), "kvtrain")),
        "resumed": history(trainer_of(KVTrainStrategy()), resume="kvtrain/step=20.ckpt"),
        "server": history(trainer_of(on_servers(overlap=True), "server")),
        "server from ddp": history(trainer_of(on_servers()), resume="ddp/step=40.ckpt"),
        "ddp from server": history(trainer_of("ddp"), resume="server/step=40.ckpt"),
    }


def variants():
    def both(model=Model, **settings):
        strategies = DDPStrategy(), KVTrainStrategy()
        return [history(trainer_of(each, max_steps=6, **settings), model()) for each in strategies]

    return {
        "bf16": both(precision="bf16-mixed"),
        "by value": both(gradient_clip_algorithm="value", gradient_clip_val=1e-3),
        "manual": both(ManualModel, accumulate_grad_batches=1, gradient_clip_val=None),
    }


def loss_scaling():
    def scaled(strategy):
        model, scaler = Model(), torch.amp.GradScaler("cpu", init_scale=2.0**10)
        plugin = MixedPrecision("16-mixed", "cpu", scaler)
        trainer = trainer_of(strategy, max_steps=8, plugins=[plugin])

        def overflow(gradient):
            is_due = (trainer.global_rank, trainer.global_step) == (1, 3)
            return gradient * torch.inf if is_due else gradient

        model.head[2].bias.register_hook(overflow)
        return history(trainer, model) | {"scale": scaler.get_scale()}

    return [scaled("ddp"), scaled(KVTrainStrategy()), scaled(on_servers())]


def resumed_with(folder, **options):
    saving = {"monitor": "step", "mode": "max", "save_top_k": 2, "save_last": True}
    trainer = trainer_of(KVTrainStrategy(**options), folder, saving, max_steps=15)
    unbroken = history(trainer) | {"saved": trainer.strategy.kv.stats().bytes_saved}
    resuming = trainer_of(KVTrainStrategy(**options), max_steps=15)
    loaded = Model.load_from_checkpoint(f"{folder}/last.ckpt").state_dict()
    own = trainer.lightning_module.state_dict()
    return {
        "unbroken": unbroken,
        "resumed": history(resuming, resume=f"{folder}/step=10.ckpt"),
        "files": {each.name: len([*each.glob("*")]) for each in Path(folder).iterdir()},
        "loads": all(torch.equal(each, loaded[name]) for name, each in own.items()),
    }


def compressed():
    return resumed_with("compressed", compression="2bit-auto")


def local_steps():
    return resumed_with("local", local_steps=4)


def tables():
    def run(strategy, folder, limit=None, resume=None):
        # The best is the first, so that loading it changes the model.
        saving = {"monitor": "eval_loss", "mode": "max", "save_last": "link"}
        trainer, model = trainer_of(strategy, folder, saving, max_steps=10), AdagradModel(limit)
        result = {
            name: [*each] if name != "sum" else each
            for name, each in history(trainer, model, resume).items()
        }
        (best,) = trainer.validate(model, loader(8, 1), ckpt_path="best", verbose=False)
        return result | {"best": best["eval_loss"]}

    results = {
        "ddp": run("ddp", "dense"),
        "small": run(on_servers(), "small", 2**30),
        "large": run(KVTrainStrategy(), "large", 100),
        "small resumed": run(on_servers(), "small", 2**30, "small/step=5.ckpt"),
        "large resumed": run(KVTrainStrategy(), "large", 100, "large/step=5.ckpt"),
    }
    with kvtrain.create("local") as kv:
        loaded = AdagradModel.load_from_checkpoint("small/step=10.ckpt", table_limit=2**30, kv=kv)
        assert not torch.equal(loaded.words(torch.arange(64)), loaded.rows)
    assert "words.rows" not in torch.load("large/step=5.ckpt")["state_dict"]
    if os.environ["RANK"] == "0":
        shutil.rmtree("large/step=5.ckpt.kvtrain")
    with pytest.raises(kvtrain.CheckpointError, match="every host must see"):
        run(KVTrainStrategy(), "large", 100, "large/step=5.ckpt")
    return results


def requeued():
    """Slurm's signal reaches one worker in the middle of a step, and the handler saves on both."""

    class Signalled(Model):
        def on_after_backward(self):
            if (self.global_rank, len(self.figures["loss"])) == (1, 3):
                signal.raise_signal(signal.SIGUSR1)

    rank = os.environ["RANK"]
    slurm = {"PROCID": rank, "LOCALID": rank, "NTASKS": "2", "NTASKS_PER_NODE": "2"}
    slurm |= {"NODEID": "0", "JOB_ID": "7"}
    with (
        mock.patch.dict(os.environ, {f"SLURM_{name}": each for name, each in slurm.items()}),
        mock.patch("lightning.pytorch.trainer.connectors.signal_connector.call") as scontrol,
    ):
        strategy = KVTrainStrategy(compression="2bit-auto", cluster_environment=SLURMEnvironment())
        history(trainer_of(strategy, max_steps=3, default_root_dir="requeued"), Signalled())
    return {"calls": scontrol.call_count, "files": sorted(os.listdir("requeued"))}


def saved_after_an_exception():
    """The store has failed by then."""

    class Failing(Model):
        def on_train_batch_end(self, *_):
            if self.global_step == 2:
                self.trainer.strategy.barrier()
                with contextlib.suppress(kvtrain.Error):
                    self.trainer.strategy.kv.abort("a planned failure")
                raise ZeroDivisionError

    strategy = KVTrainStrategy(compression="2bit-auto")
    with pytest.raises(ZeroDivisionError):
        history(trainer_of(strategy, "failed", {"save_on_exception": True}), Failing())
    resumed = history(trainer_of(KVTrainStrategy(), max_steps=4), resume="failed/step=2.ckpt")
    return [sorted(os.listdir("failed")), len(resumed["grad_norm"])]


def refusals():
    class Wrapping(Model):
        def configure_optimizers(self):
            return kvt.DistributedOptimizer(torch.optim.SGD(self.parameters()), self, self.kv)

    kv = kvtrain.create()
    with pytest.raises(RuntimeError, match=r"strategy=kvtrain\.lightning\.KVTrainStrategy"):
        history(trainer_of("ddp"), Wrapping(kv=kv))
    with pytest.raises(RuntimeError, match=r"cannot clip .*KVTrainStrategy"):
        history(trainer_of(SingleDeviceStrategy(), precision="bf16-mixed"), Wrapping(kv=kv))
    with pytest.raises(TypeError, match="wrapped for you"):
        history(trainer_of(KVTrainStrategy(kv=kv)), Wrapping(kv=kv))
    with pytest.raises(ValueError, match="clip only by norm"):
        history(trainer_of(on_servers(), gradient_clip_algorithm="value"))
    with pytest.raises(ValueError, match="the store is worker 0 of 1"):
        history(trainer_of(KVTrainStrategy(kv=kvtrain.create("local"))))
    with pytest.raises(TypeError, match="no option 'find_unused_parameters'"):
        KVTrainStrategy(find_unused_parameters=True)
    return True


if __name__ == "__main__":
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    run_cases(
        [
            *(parity, variants, loss_scaling, compressed, local_steps, tables),
            *(requeued, saved_after_an_exception, refusals),
        ]
    )
