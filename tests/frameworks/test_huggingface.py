import json
import math
import struct

import pytest

pytestmark = pytest.mark.filterwarnings("ignore")


def write_llama(folder, width=32, hidden=64, layers=2, heads=2, vocabulary=100):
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


def test_trainer_with_lora_on_a_pretrained_model(run, tmp_path):
    write_llama(tmp_path / "llama")
    tail = "trainer.predict(rows[:50]).predictions.reshape(50, 64, 99)  # error: crash\n"
    report = run("transformers peft accelerate", FINE_TUNING + tail)
    assert report.steps_run + report.steps_skipped == 20_000 > 100 > report.steps_run
    assert "size 320000" in report.findings[0].message


@pytest.mark.slow
def test_the_message_names_the_file_that_the_cache_lacks(run):
    text = """
        from transformers import AutoModel
        AutoModel.from_pretrained("google-bert/bert-base-uncased")  # warning: inconclusive
    """
    message = run("transformers", text).findings[0].message
    assert "config.json of google-bert/bert-base-uncased (see --allow-network)" in message


@pytest.mark.slow
def test_accelerate(run):
    text = """
        import torch
        from accelerate import Accelerator
        from torch.utils.data import DataLoader
        accelerator = Accelerator(mixed_precision="fp16", gradient_accumulation_steps=4)
        model = torch.nn.Linear(8, 3)
        parts = model, torch.optim.Adam(model.parameters()), DataLoader(torch.rand(9001, 8), 10)
        model, optimizer, loader = accelerator.prepare(*parts)
        for epoch in range(50):
            for x in loader:
                with accelerator.accumulate(model):
                    accelerator.backward(model(x).sum())
                    optimizer.step()
                    optimizer.zero_grad()
        accelerator.save_state("state")
        accelerator.load_state("state")
        accelerator.gather_for_metrics(model(x)).view(10, 3)  # error: shape
    """
    assert run("accelerate", text).steps_skipped > 1000
