"""What differs between the machines, and the versions of torch, that the tests run on."""

import sys

import pytest
import torch

LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"

needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="is about having no GPU")


def needs_torch(version, feature):
    return pytest.mark.skipif(torch.__version__ < version, reason=f"{feature} came in {version}")


def let_fsdp_run_on_the_cpu():
    """In torch 2.6, FSDP2 needs a GPU: CPU streams have no events, and gloo cannot average."""
    if not hasattr(torch.cpu.Stream, "record_event"):
        from torch.distributed.fsdp._fully_shard import _fsdp_collectives

        torch.cpu.Stream.record_event = torch.cpu.Stream.wait_event = lambda *_: None
        _fsdp_collectives._get_gradient_divide_factors = lambda group, *_: (1.0, group.size())
