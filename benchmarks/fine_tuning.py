"""The time and memory of `shapesafe run` on a 7B Llama under `Trainer` and LoRA."""

import json
import math
import os
import struct
import tempfile
from pathlib import Path

from benchmarks.run_speed import dry_run

FINE_TUNING = """
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments
model = AutoModelForCausalLM.from_pretrained("llama", dtype=torch.bfloat16)
model = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM"))
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(100, (2000, 64))]
settings = TrainingArguments("out", max_steps=20_000, bf16=True, save_steps=0.5, logging_steps=0.5)
trainer = Trainer(model, settings, train_dataset=rows)
trainer.train()
trainer.save_model("tuned")
"""


def write_llama(
    folder: Path,
    width: int = 32,
    hidden: int = 64,
    layers: int = 2,
    heads: int = 2,
    vocabulary: int = 100,
) -> None:
    """A config, and a safetensors file that is a hole but for its header."""
    shapes = dict.fromkeys(["model.embed_tokens", "lm_head"], (vocabulary, width))
    shapes["model.norm"] = (width,)
    for layer in (f"model.layers.{number}." for number in range(layers)):
        shapes |= {f"{layer}self_attn.{name}_proj": (width, width) for name in "qkvo"}
        shapes |= {f"{layer}mlp.{name}_proj": (hidden, width) for name in ("gate", "up")}
        shapes |= {f"{layer}{name}_layernorm": (width,) for name in ("input", "post_attention")}
        shapes[f"{layer}mlp.down_proj"] = (width, hidden)
    header, size = {"__metadata__": {"format": "pt"}}, 0
    for name, shape in shapes.items():
        span = [size, size := size + 2 * math.prod(shape)]
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": shape, "data_offsets": span}
    folder.mkdir()
    with open(folder / "model.safetensors", "wb") as file:
        file.write(struct.pack("<Q", len(text := json.dumps(header).encode())) + text)
        file.truncate(file.tell() + size)
    config = {"model_type": "llama", "hidden_size": width, "intermediate_size": hidden}
    config |= {"num_hidden_layers": layers, "num_attention_heads": heads, "vocab_size": vocabulary}
    (folder / "config.json").write_text(json.dumps(config))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_llama(Path("llama"), 4096, 11008, 32, 32, 32000)
        Path("train.py").write_text(FINE_TUNING.replace("(2000, 64)", "(2000, 512)"))
        print(f"7B with LoRA: {dry_run('train.py')[1]} (target: under 60 s and 2 GiB)")


if __name__ == "__main__":
    main()
