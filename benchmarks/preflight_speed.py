"""What a preflight costs: a 7-billion-parameter Llama, and GPT-2 against its real step."""

import argparse
import resource
import sys
import time

import torch
import transformers as hf

import shapesafe as ss
from shapesafe.dryrun import preflight_batch


def loss(model, tokens):
    return model(input_ids=tokens, labels=tokens).loss


def seconds(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def llama():
    """In a process of its own, as the peak of real memory is the process's."""
    cls, config, tokens = hf.LlamaForCausalLM, hf.LlamaConfig(), torch.randint(32000, (4, 2048))
    options = {"optimizer": ss.AdamW(), "device": "cuda", "autocast": torch.bfloat16}
    took, report = seconds(lambda: ss.preflight(lambda: cls(config), tokens, loss=loss, **options))
    unit = 1 if sys.platform == "darwin" else 1024
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**30
    print(f"Llama, {report.layers[0].parameters:,} parameters, {report.runs} runs: {report.status}")
    print(f"  {took:.1f} s (target at most 10), {resident:.2f} GiB resident (target at most 1)")


def gpt2():
    model, tokens = hf.GPT2LMHeadModel(hf.GPT2Config()), torch.randint(50257, (4, 256))
    state = ss.init_optimizer(ss.AdamW(), model)
    # First, so that it pays for working out each operator.
    one, _ = seconds(lambda: preflight_batch(model, [tokens], loss=loss, optimizer=ss.AdamW()))
    whole, report = seconds(lambda: ss.preflight(model, tokens, loss=loss, optimizer=ss.AdamW()))
    real = min(seconds(lambda: ss.run_step(model, state, loss(model, tokens)))[0] for _ in range(2))
    print(f"GPT-2, batch 4 of 256 tokens: the real step takes {real:.2f} s")
    print(f"  one run: {one:.2f} s, {real / one:.1f} times faster (target at least 5)")
    print(
        f"  the whole preflight, {report.runs} runs: {whole:.2f} s, {real / whole:.1f} times faster"
    )


def main():
    benchmarks = {"llama": llama, "gpt2": gpt2}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    hf.logging.set_verbosity_error()
    benchmarks[parser.parse_args().benchmark]()


if __name__ == "__main__":
    main()
