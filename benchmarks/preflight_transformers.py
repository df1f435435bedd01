"""Preflight published architectures on `cuda` under bfloat16, then again with one wrong size."""

import argparse
import sys
import time
from functools import partial

import torch
import transformers as hf
from torch import nn
from transformers.pytorch_utils import Conv1D

import shapesafe as ss

MOST_INCONCLUSIVE = 2

TOKENS = torch.randint(5, 1000, (2, 24), generator=torch.Generator().manual_seed(0))
TEXT = {"input_ids": TOKENS, "attention_mask": torch.ones_like(TOKENS), "labels": TOKENS}
CLASSES = torch.zeros(2, dtype=torch.int64)
IMAGES = {"pixel_values": torch.zeros(2, 3, 224, 224), "labels": CLASSES}
SPEECH = {"input_features": torch.zeros(2, 80, 3000), "labels": TOKENS}
PAIRS = {"input_ids": TOKENS, "pixel_values": IMAGES["pixel_values"], "return_loss": True}
SEGMENTS = IMAGES | {"labels": torch.zeros(2, 224, 224, dtype=torch.int64)}
SHALLOW = {"num_hidden_layers": 4}

# Class, changes to the default config, and a batch.
ARCHITECTURES = {
    "GPT-2": ("GPT2LMHeadModel", {}, TEXT),
    "BERT": ("BertForMaskedLM", {}, TEXT),
    "RoBERTa": ("RobertaForSequenceClassification", {}, TEXT | {"labels": CLASSES}),
    "DistilBERT": ("DistilBertForMaskedLM", {}, TEXT),
    "ALBERT": ("AlbertForMaskedLM", {}, TEXT),
    "DeBERTa": ("DebertaV2ForMaskedLM", SHALLOW, TEXT),
    "T5": ("T5ForConditionalGeneration", {"decoder_start_token_id": 0}, TEXT),
    "BART": ("BartForConditionalGeneration", {}, TEXT),
    "OPT": ("OPTForCausalLM", {}, TEXT),
    "Llama": ("LlamaForCausalLM", {}, TEXT),
    "Mistral": ("MistralForCausalLM", SHALLOW, TEXT),
    "Mixtral": ("MixtralForCausalLM", SHALLOW, TEXT),
    "Qwen2": ("Qwen2ForCausalLM", SHALLOW, TEXT),
    "Gemma 2": ("Gemma2ForCausalLM", SHALLOW, TEXT),
    "GPT-NeoX": ("GPTNeoXForCausalLM", SHALLOW, TEXT),
    "Mamba": ("MambaForCausalLM", SHALLOW, TEXT),
    "ViT": ("ViTForImageClassification", {}, IMAGES),
    "Swin": ("SwinForImageClassification", {}, IMAGES),
    "ConvNeXt": ("ConvNextForImageClassification", {}, IMAGES),
    "ResNet": ("ResNetForImageClassification", {}, IMAGES),
    "SegFormer": ("SegformerForSemanticSegmentation", {}, SEGMENTS),
    "CLIP": ("CLIPModel", {}, PAIRS),
    "Whisper": ("WhisperForConditionalGeneration", {}, SPEECH),
}


def loss(model, batch):
    return model(**batch).loss


def build(name):
    class_name, changes, _ = ARCHITECTURES[name]
    cls = getattr(hf, class_name)
    return cls(cls.config_class(**changes))


def middle_layer(model):
    layers = [
        (path, layer)
        for path, layer in model.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d | Conv1D) and getattr(layer, "groups", 1) == 1
    ]
    return layers[len(layers) // 2]


def build_with_wrong_size(name):
    """The middle layer of the model takes 8 inputs too many."""
    model = build(name)
    _, layer = middle_layer(model)
    shape = list(layer.weight.shape)
    shape[0 if isinstance(layer, Conv1D) else 1] += 8
    layer.weight = nn.Parameter(torch.empty(shape))
    return model


def check(factory, batch):
    options = {"optimizer": ss.AdamW(), "device": "cuda", "autocast": torch.bfloat16}
    try:
        return ss.preflight(factory, batch, loss=loss, **options)
    except ss.PreflightError as error:
        return error.report


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(ARCHITECTURES), metavar="ARCHITECTURE")
    names = parser.parse_args().names
    hf.logging.set_verbosity_error()
    statuses, missed = [], 0
    for name in names:
        batch, start = ARCHITECTURES[name][2], time.perf_counter()
        report = check(partial(build, name), batch)
        seconds = time.perf_counter() - start
        statuses.append(report.status)
        outcome = ""
        if report.status == "passed":
            wrong = check(partial(build_with_wrong_size, name), batch)
            with torch.device("meta"):
                planted, _ = middle_layer(build(name))
            is_found = wrong.status == "failed" and wrong.findings[0].code == "shape"
            is_named = is_found and planted in str(wrong.problems())
            missed += not is_found
            outcome = f"{'named' if is_named else 'found' if is_found else 'MISSED'}: {planted}"
        print(f"{name:11} {report.status:13} {seconds:4.1f} s  {outcome}")
        for finding in report.findings:
            print(f"    {finding.severity}: {finding.message}")
    failed, inconclusive = statuses.count("failed"), statuses.count("inconclusive")
    print(
        f"{len(names)} architectures: {failed} with an error (target 0), {inconclusive} "
        f"inconclusive (target at most {MOST_INCONCLUSIVE}), {missed} wrong sizes missed (target 0)"
    )
    sys.exit(bool(failed or missed or inconclusive > MOST_INCONCLUSIVE))


if __name__ == "__main__":
    main()
