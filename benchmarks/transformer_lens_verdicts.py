"""Run TransformerLens under our import hook and under jaxtyping's, and compare the verdicts."""

import json
import subprocess
import sys
import warnings

GPT2 = "distilbert/distilgpt2"
BY_DESIGN = "an int for a float"  # the typing rules allow it, and beartype does not
RESID = "blocks.0.hook_resid_post"


def scenarios():
    import torch
    from transformer_lens import FactoredMatrix, TransformerLensKeyValueCache, utilities
    from transformer_lens.head_detector import get_previous_token_head_detection_pattern
    from transformer_lens.model_bridge import TransformerBridge

    torch.manual_seed(0)
    config = dict(d_model=16, d_head=8, n_heads=2, n_layers=2, n_ctx=16, d_vocab=30, d_mlp=32)  # noqa: C408
    tokens, left, right = torch.randint(30, (2, 5)), torch.randn(3, 4, 2), torch.randn(3, 2, 4)
    logits = torch.randn(2, 5, 30)
    models = {}

    def boot(name, make):
        models[name] = make()

    def cache(name):
        return models[name].run_with_cache(tokens)[1]

    yield "boot small", lambda: boot("small", lambda: TransformerBridge.boot_native(config))
    yield "boot gpt2", lambda: boot("gpt2", lambda: TransformerBridge.boot_transformers(GPT2))
    for name in ("small", "gpt2"):
        calls = {
            "forward": lambda m: m(tokens),
            "loss": lambda m: m(tokens, return_type="loss").backward(),
            "loss per token": lambda m: m(tokens, return_type="both", loss_per_token=True),
            "one sequence": lambda m: m(tokens[0]),
            "mask": lambda m: m(tokens, attention_mask=torch.ones_like(tokens)),
            "generate": lambda m: m.generate(tokens, 2, stop_at_eos=False, verbose=False),
            "weights": lambda m: (m.W_E, m.W_U, m.W_Q, m.QK.A, m.OV.B),
            "hooks": lambda m: m.run_with_hooks(tokens, fwd_hooks=[(RESID, lambda x, hook: x * 2)]),
            "kv cache": lambda m: TransformerLensKeyValueCache.init_cache(m.cfg, "cpu", 2),
            "accumulated": lambda m, name=name: cache(name).accumulated_resid(apply_ln=True),
            "decomposed": lambda m, name=name: cache(name).decompose_resid(return_labels=True),
            "heads": lambda m, name=name: cache(name).stack_head_results(),
            "neurons": lambda m, name=name: cache(name).get_neuron_results(0),
            "attributions": lambda m, name=name: cache(name).logit_attrs(
                cache(name).accumulated_resid(pos_slice=-1), tokens[:, -1], pos_slice=-1
            ),
            "bad: rank 4": lambda m: m(torch.zeros(1, 1, 2, 5, dtype=torch.int64)),
            "bad: return type": lambda m: m(tokens, return_type=3),
            "bad: float tokens": lambda m: m.loss_fn(logits, tokens.float()),
        }
        for label, call in calls.items():
            yield f"{name} {label}", lambda call=call, name=name: call(models[name])
    yield from {
        "text": lambda: models["gpt2"]("Hello there"),
        "factored": lambda: (FactoredMatrix(left, right) @ left).AB,
        "factored svd": lambda: FactoredMatrix(left, right).svd(),
        "factored norm": lambda: FactoredMatrix(left, right).T.norm(),
        "factored eigenvalues": lambda: FactoredMatrix(left, right).eigenvalues,
        "factored vector": lambda: FactoredMatrix(left, right) @ torch.randn(4),
        "factored scalar": lambda: (FactoredMatrix(left, right) * 2)[0].make_even(),
        "cross entropy": lambda: utilities.lm_cross_entropy_loss(logits, tokens),
        "accuracy": lambda: utilities.lm_accuracy(logits, tokens, per_token=True),
        "sample": lambda: utilities.sample_logits(logits[:, 0], top_k=3, temperature=0.5),
        BY_DESIGN: lambda: utilities.sample_logits(logits[:, 0], temperature=1),
        "pattern": lambda: get_previous_token_head_detection_pattern(tokens[:1]),
        "bad: inner sizes": lambda: FactoredMatrix(left, left),
        "bad: integer factors": lambda: FactoredMatrix(left.long(), right),
        "bad: vector factor": lambda: FactoredMatrix(left[0, 0], right),
        "bad: lengths": lambda: utilities.lm_cross_entropy_loss(logits, tokens[:, :4]),
        "bad: batches": lambda: utilities.lm_accuracy(logits, tokens[:1]),
        "bad: logits of rank 3": lambda: utilities.sample_logits(logits),
        "bad: numpy logits": lambda: utilities.sample_logits(logits[0].numpy()),
    }.items()


def run(checker):
    import jaxtyping

    import shapesafe

    if checker == "shapesafe":
        shapesafe.install_import_hook("transformer_lens")
    elif checker == "jaxtyping":
        jaxtyping.install_import_hook("transformer_lens", "beartype.beartype")
    verdicts = {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", shapesafe.AnnotationWarning)
        for name, call in scenarios():
            try:
                call()
                verdicts[name] = "passes", ""
            except Exception as error:
                kind = "refused" if isinstance(error, jaxtyping.TypeCheckError) else "fails"
                verdicts[name] = kind, f"{type(error).__name__}: {error}"[:300]
    skipped = [str(w.message) for w in caught if w.category is shapesafe.AnnotationWarning]
    print(json.dumps([verdicts, skipped]))


def main():
    results = {}
    for checker in ("shapesafe", "jaxtyping"):
        output = subprocess.check_output([sys.executable, "-m", __spec__.name, checker], text=True)
        results[checker] = json.loads(output.splitlines()[-1])
    (ours, skipped), (theirs, _) = results.values()
    differences = [name for name in ours if ours[name][0] != theirs[name][0]]
    for name in ours:
        print(f"{name:30} shapesafe {ours[name][0]:8} jaxtyping {theirs[name][0]}")
        if name in differences or ours[name][0] == "fails":
            print(f"    shapesafe: {ours[name][1]}\n    jaxtyping: {theirs[name][1]}")
    print(*skipped, sep="\n")
    print(f"{len(ours)} calls, {len(differences)} differences, {len(skipped)} hints unchecked")
    if differences != [BY_DESIGN]:
        sys.exit(f"only {BY_DESIGN!r} should differ")


if __name__ == "__main__":
    run(sys.argv[1]) if sys.argv[1:] else main()
