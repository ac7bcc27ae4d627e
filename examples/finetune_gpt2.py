"""Fine-tunes distilgpt2 on a text with Hugging Face's Trainer, and 2-bit gradients.

torchrun --nproc-per-node 2 finetune_gpt2.py [--text FILE] [--local-steps 50]
"""

import argparse
from pathlib import Path
from pydoc_data.topics import topics

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    TrainingArguments,
    default_data_collator,
)
from transformers.trainer_utils import get_last_checkpoint

from kvtrain.huggingface import Trainer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "--model", default="distilbert/distilgpt2", help="a name on the Hub, or a folder"
)
parser.add_argument("--text", type=Path, help="by default, Python's language reference")
parser.add_argument("--out", default="finetuned", help="a run that is there is resumed")
parser.add_argument("--steps", type=int, default=500)
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--length", type=int, default=128, help="the tokens in an example")
parser.add_argument("--valid-examples", type=int, default=32)
parser.add_argument("--compression", default="2bit-auto")
parser.add_argument("--local-steps", type=int)
flags = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(flags.model)
text = flags.text.read_text("utf-8-sig") if flags.text else "".join(topics.values())
tokens = torch.tensor(tokenizer(text, verbose=False)["input_ids"])
examples = [{"input_ids": each, "labels": each} for each in tokens.split(flags.length)[:-1]]
if len(examples) <= flags.valid_examples:
    parser.error(f"the text makes {len(examples)} examples, and validation would take them all")

arguments = TrainingArguments(
    flags.out,
    max_steps=flags.steps,
    per_device_train_batch_size=flags.batch_size,
    logging_steps=0.1,
    save_steps=100,
    save_total_limit=2,
    use_cpu=not torch.accelerator.is_available(),
)
trainer = Trainer(
    AutoModelForCausalLM.from_pretrained(flags.model),
    arguments,
    data_collator=default_data_collator,
    train_dataset=examples[flags.valid_examples :],
    eval_dataset=examples[: flags.valid_examples],
    processing_class=tokenizer,
    compression=flags.compression,
    local_steps=flags.local_steps,
)
before = trainer.evaluate()["eval_loss"]
trainer.train(resume_from_checkpoint=get_last_checkpoint(flags.out))
after = trainer.evaluate()["eval_loss"]
trainer.save_model()
if trainer.is_world_process_zero():
    stats = trainer.kv.stats()
    print(f"validation loss {before:.3f} -> {after:.3f}, {stats.bytes_pushed / 1e6:.1f} MB sent")
