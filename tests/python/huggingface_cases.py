"""The two workers of test_huggingface.py."""

import os
import shutil
import warnings

import pytest
import tokenizers
import torch
import transformers
from framework_runs import run_cases
from safetensors.torch import load_file

import kvtrain
import kvtrain.torch as kvt
from kvtrain.huggingface import Seq2SeqTrainer, Trainer

STOCK = transformers.Trainer


def examples(count, seed):
    """Sequences that count upwards, of which different lengths are labelled."""
    generator = torch.Generator().manual_seed(seed)
    for _ in range(count):
        start, length = torch.randint(4, 16, (2,), generator=generator)
        ids = (3 * start + torch.arange(16)) % 64
        yield {"input_ids": ids, "labels": ids.where(torch.arange(16) < length, -100)}


def gpt():
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=64,
        n_positions=16,
        n_embd=32,
        n_layer=1,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
    )
    return transformers.GPT2LMHeadModel(config)


class Bigrams(torch.nn.Module):
    def __init__(self, kv=None):
        super().__init__()
        torch.manual_seed(0)
        rows, self.head = torch.randn(64, 8), torch.nn.Linear(8, 64)
        if kv:
            self.words = kvt.Embedding.from_pretrained(kv, "words", rows, freeze=False)
        else:
            self.words = torch.nn.Embedding.from_pretrained(rows, freeze=False)

    def forward(self, input_ids, labels):
        logits = self.head(self.words(input_ids[:, :-1])).transpose(1, 2)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels[:, 1:])}


def trainer_of(kind, folder, model=None, options=None, **settings):
    """An epoch has 11 batches for each worker, and the last of them is short."""
    defaults = {
        "max_steps": 50,
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 2,
        "learning_rate": 3e-3,
        "weight_decay": 0.1,
        "warmup_steps": 5,
        "max_grad_norm": 0.5,
        "logging_steps": 1,
        "eval_strategy": "steps",
        "eval_steps": 20,
        "save_steps": 20,
    }
    arguments = transformers.Seq2SeqTrainingArguments(
        folder, use_cpu=True, report_to="none", disable_tqdm=True, **defaults | settings
    )
    data = {"train_dataset": [*examples(83, 0)], "eval_dataset": [*examples(9, 1)]}
    trainer = kind(model or gpt(), arguments, **data, **options or {})
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def history(trainer, resume=None):
    trainer.train(resume_from_checkpoint=resume)
    trainer.accelerator.wait_for_everyone()
    logs, state = trainer.state.log_history, trainer.model
    figures = {
        name: [each[name] for each in logs if name in each]
        for name in ("loss", "grad_norm", "eval_loss")
    }
    dense = [each for name, each in state.named_parameters() if "words" not in name]
    return figures | {
        "sum": sum(each.double().sum().item() for each in dense),
        "has_ddp": isinstance(trainer.model_wrapped, torch.nn.parallel.DistributedDataParallel),
    }


def parity():
    on_servers = {"update_on": "server", "overlap": True}
    return {
        "ddp": history(trainer_of(STOCK, "ddp")),
        "kvtrain": history(trainer_of(Trainer, "kvtrain")),
        "resumed": history(trainer_of(Trainer, "resumed"), "kvtrain/checkpoint-20"),
        "server": history(trainer_of(Trainer, "server", options=on_servers)),
        "server from ddp": history(
            trainer_of(Trainer, "from-ddp", options=on_servers), "ddp/checkpoint-40"
        ),
        "ddp from server": history(trainer_of(STOCK, "to-ddp"), "server/checkpoint-40"),
    }


def mixed_precision():
    def scaled(kind, **options):
        # With the fused optimizer, the stock Trainer would not notice that a step is skipped.
        settings = {"fp16": True, "optim": "adamw_torch", "max_steps": 6}
        trainer = trainer_of(kind, "fp16", options=options, **settings)
        # Accelerate makes a scaler only for a GPU.
        trainer.accelerator.scaler = scaler = torch.amp.GradScaler("cpu", init_scale=2.0**10)
        trainer.accelerator.native_amp = True

        def overflow(gradient):
            is_due = (trainer.args.process_index, trainer.state.global_step) == (1, 3)
            return gradient * torch.inf if is_due else gradient

        trainer.model.transformer.ln_f.weight.register_hook(overflow)
        return history(trainer) | {"end": [scaler.get_scale(), trainer.lr_scheduler.last_epoch]}

    def bf16(kind):
        return history(trainer_of(kind, "bf16", bf16=True, max_steps=6))

    return {
        "bf16": [bf16(STOCK), bf16(Trainer)],
        "fp16": [scaled(STOCK), scaled(Trainer), scaled(Trainer, update_on="server")],
    }


def resumed_with(folder, options):
    def run(name, resume=None):
        settings = {"max_steps": 14, "save_steps": 5, "eval_steps": 7, "save_total_limit": 2}
        trainer = trainer_of(Trainer, name, options=options, **settings)
        result = history(trainer, resume) | {"saved": trainer.kv.stats().bytes_saved}
        return result | {"update_on": trainer.optimizer.optimizer.update_on}

    return {
        "unbroken": run(folder),
        "resumed": run(f"{folder}-resumed", f"{folder}/checkpoint-10"),
        "folders": sorted(os.listdir(folder)),
    }


def compressed():
    return resumed_with("compressed", {"compression": "2bit-auto"})


def compressed_on_workers():
    return resumed_with("on-workers", {"compression": "2bit-auto", "update_on": "worker"})


def local_steps():
    return resumed_with("local", {"local_steps": 4})


def stale_and_missing_folders():
    def run(options, resume=None):
        trainer = trainer_of(Trainer, "stale", options=options, max_steps=3, save_steps=2)
        history(trainer, resume)
        has_folder = os.path.exists("stale/checkpoint-3/kvtrain_state")
        trainer.accelerator.wait_for_everyone()
        return has_folder

    folders = [run({"compression": "2bit-auto"}), run({})]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run({"compression": "2bit-auto"}, "stale/checkpoint-2")
    return {"folders": folders, "warnings": [str(each.message) for each in caught]}


def tables():
    def run(kind, folder, kv=None, resume=None, limit=None, **options):
        model = Bigrams(kv)
        if limit:
            model.words.max_state_dict_bytes = limit
        settings = {"optim": "adagrad", "weight_decay": 0, "learning_rate": 0.1, "max_steps": 12}
        # The best is the first, so that loading it changes the model.
        settings |= {"save_steps": 4, "eval_steps": 4, "load_best_model_at_end": True}
        settings |= {"greater_is_better": True, "max_grad_norm": 0.1}
        trainer = trainer_of(kind, folder, model, options, **settings)
        result = history(trainer, resume) | {"best": trainer.evaluate()["eval_loss"]}
        trainer.save_model(f"{folder}/final")
        trainer.accelerator.wait_for_everyone()
        return result | {"tensors": sorted(load_file(f"{folder}/final/model.safetensors"))}

    results = {
        "ddp": run(STOCK, "dense"),
        "small": run(Trainer, "small", kvtrain.create(), update_on="server"),
        "large": run(Trainer, "large", kvtrain.create(), limit=100),
        "small resumed": run(Trainer, "small", kvtrain.create(), "small/checkpoint-8"),
        "large resumed": run(Trainer, "large", kvtrain.create(), "large/checkpoint-8", limit=100),
    }
    assert os.path.exists("large/final/kvtrain_state")
    if os.environ["RANK"] == "0":
        shutil.rmtree("large/checkpoint-8/kvtrain_state")
    with pytest.raises(kvtrain.CheckpointError, match="large tables are in its folder"):
        run(Trainer, "large", kvtrain.create(), "large/checkpoint-8")
    return results


def saved_model():
    """A second model on the same store, with other shapes under the same names."""
    kv, other = kvtrain.create(), gpt()
    other.resize_token_embeddings(80, mean_resizing=False)
    for model in (gpt(), other):
        trainer = trainer_of(Seq2SeqTrainer, "saved", model, {"kv": kv}, max_steps=2)
        history(trainer)
    trainer.save_model()
    trainer.accelerator.wait_for_everyone()
    loaded = transformers.AutoModelForCausalLM.from_pretrained("saved").state_dict()
    return all(torch.equal(each, loaded[name]) for name, each in model.state_dict().items())


def tiny_model():
    """Saves a model and a tokenizer of bytes for the example, and returns their folder."""
    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = transformers.GPT2Tokenizer({each: i for i, each in enumerate(letters)}, [])
    model = gpt()
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    if os.environ["RANK"] == "0":
        tokenizer.save_pretrained("tiny")
        model.save_pretrained("tiny")
    return os.path.abspath("tiny")


def refusals():
    model = gpt()
    optimizer = kvt.DistributedOptimizer(
        torch.optim.AdamW(model.parameters()), model, kvtrain.create()
    )
    options = {"optimizers": (optimizer, None)}
    with pytest.raises(TypeError, match="wrapped for you"):
        trainer_of(Trainer, "refused", model, options).train()
    with pytest.raises(RuntimeError, match=r"use kvtrain\.huggingface\.Trainer"):
        trainer_of(STOCK, "refused", model, options).train()
    # Without a GPU and without use_cpu, each process would think that it is alone.
    with pytest.raises(ValueError, match="use_cpu=True"):
        Trainer(gpt(), transformers.TrainingArguments("refused", report_to="none"))
    return True


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    run_cases(
        [
            *(parity, mixed_precision, compressed, compressed_on_workers, local_steps),
            *(stale_and_missing_folders, tables, saved_model, tiny_model, refusals),
        ]
    )
