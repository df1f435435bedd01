"""Preflight's fake operators against torch's own operator samples.

On the CPU each sample runs for real and on fakes: as it is, with one tensor in another dtype, and
with one tensor of another size. For CUDA, the dtypes that each operator takes are compared with
torch's record of them. Each operator runs in a process of its own, as some samples crash.
"""

import argparse
import gc
import multiprocessing
import sys
import warnings
from collections import Counter
from itertools import islice

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_unflatten

from shapesafe.dryrun.fake.devices import CPU, stand_in
from shapesafe.dryrun.fake.errors import Undecidable
from shapesafe.dryrun.session import Session

CUDA = stand_in(torch.device("cuda"))
SAMPLES = 6
PATIENCE = 120  # seconds for one operator
DTYPES = (torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.bool)


def types_of(result):
    return [(tuple(x.shape), x.dtype) for x in tree_flatten(result)[0] if torch.is_tensor(x)]


def call(op, leaves, structure):
    first, args, kwargs = tree_unflatten(leaves, structure)
    result = op.op(first, *args, **kwargs)
    outputs = [x for x in tree_flatten(result)[0] if torch.is_tensor(x) and x.requires_grad]
    if outputs:
        sum(x.sum().real for x in outputs).backward()
    return types_of(result)


def for_real(op, leaves, structure):
    copies = [
        x.detach().clone().requires_grad_(x.requires_grad) if torch.is_tensor(x) else x
        for x in leaves
    ]
    try:
        return call(op, copies, structure)
    except Exception as error:
        return error


def on_fakes(op, leaves, structure, place):
    """The result's types or the error, and whether anything was guessed."""
    run = Session(place)
    try:
        with run:
            fakes = [run.imitate(x, place) if torch.is_tensor(x) else x for x in leaves]
            for fake in fakes:
                if torch.is_tensor(fake) and fake.is_floating_point():
                    fake.block.values = None
            return call(op, fakes, structure), run.guesses.were_needed
    except Exception as error:
        undecided = isinstance(error, Undecidable) or "not allocated" in str(error)
        return error, undecided or run.guesses.were_needed


def variants(leaves):
    yield "as it is", leaves
    for index in [n for n, x in enumerate(leaves) if torch.is_tensor(x)][:3]:
        tensor = leaves[index].detach()
        others = (torch.float64, torch.bfloat16) if tensor.is_floating_point() else (torch.float32,)
        changed = [("dtype", tensor.to(dtype)) for dtype in others]
        if tensor.dim() and tensor.numel():
            changed.append(("size", torch.cat([tensor, tensor[..., :1]], -1)))
        for kind, other in changed:
            other.requires_grad_(leaves[index].requires_grad)
            yield kind, [*leaves[:index], other, *leaves[index + 1 :]]


def samples(op, dtype, requires_grad=False):
    for sample in islice(op.sample_inputs("cpu", dtype, requires_grad), SAMPLES):
        leaves, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
        tensors = [x for x in leaves if torch.is_tensor(x)]
        if all(x.layout == torch.strided and 0 < x.numel() < 10**5 for x in tensors):
            yield leaves, structure


def verdict(real, fake, guessed):
    if guessed:
        return "undecided"
    if isinstance(real, Exception):
        return "right" if isinstance(fake, Exception) else "missed"
    if isinstance(fake, Exception):
        return "false alarm"
    return "right" if real == fake else "wrong type"


def judge_cpu(op):
    if torch.float32 not in op.dtypes:
        return
    for leaves, structure in samples(op, torch.float32, op.supports_autograd):
        for kind, changed in variants(leaves):
            real, (fake, guessed) = (
                for_real(op, changed, structure),
                on_fakes(op, changed, structure, CPU),
            )
            yield (
                f"cpu, {kind}",
                verdict(real, fake, guessed),
                f"{types_of(changed)} {real} | {fake}",
            )


def judge_cuda(op):
    if op.name == "tensor_split":  # Its samples keep their indices on the CPU, and ours would not.
        return
    for dtype in DTYPES:
        try:
            found = list(samples(op, dtype))
        except Exception:  # The sample itself cannot be made in this dtype.
            continue
        results = [on_fakes(op, leaves, structure, CUDA) for leaves, structure in found]
        errors = [fake for fake, guessed in results if isinstance(fake, Exception) and not guessed]
        if results and dtype in op.supported_dtypes("cuda"):
            yield "cuda", "false alarm" if errors else "right", f"{dtype} {errors[:1]}"
        elif results and not any(guessed for _, guessed in results):
            yield "cuda", "right" if errors else "missed", str(dtype)


def judge(op, pipe):
    torch.manual_seed(0)
    pipe.send([*judge_cpu(op), *judge_cuda(op)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the operators whose names contain these")
    names = parser.parse_args().names
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    # What torch imports and registers on first use is then inherited by every process.
    list(judge_cpu(next(op for op in op_db if op.name == "addmm")))
    gc.freeze()
    context, totals = multiprocessing.get_context("fork"), Counter()
    for op in op_db:
        if op.name.startswith(("_", "jiterator", "torch.ops")) or not any(
            n in op.name for n in names or [""]
        ):
            continue
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=judge, args=(op, sender))
        process.start()
        sender.close()
        try:
            rows = receiver.recv() if receiver.poll(PATIENCE) else [("process", "timed out", "")]
        except EOFError:
            rows = [("process", "crashed", "")]
        process.kill()
        process.join()
        totals.update((group, outcome) for group, outcome, _ in rows)
        examples = {(group, outcome): text for group, outcome, text in rows}
        for (group, outcome), text in examples.items():
            if outcome not in ("right", "undecided"):
                print(
                    f"{outcome:11} {group:13} {op.full_name}: {text.replace('torch.', '')!r:.260}",
                    flush=True,
                )
    for (group, outcome), count in sorted(totals.items()):
        print(f"{group:13} {outcome:11} {count:6}")
    sys.exit(any(outcome in ("false alarm", "timed out") for _, outcome in totals))


if __name__ == "__main__":
    main()
