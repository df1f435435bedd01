"""Refuses float64 on Apple's GPUs, whose allocator does."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from shapesafe.dryrun.events import Listener
from shapesafe.dryrun.fake.errors import Refusal
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.session import Session
from shapesafe.dryrun.sites import calling_module


def device_checks(session: Session) -> list[Listener]:
    """Return the checks that only the session's kind of device needs."""
    return [MpsDtypes()] if session.target_device.type == "mps" else []


class MpsDtypes(Listener):
    def function(
        self, function: object, args: Sequence[Any], kwargs: Mapping[str, Any], result: Any
    ) -> None:
        if type(result) is not FakeTensor or result.spec.dtype != torch.float64:
            return
        # torch's own code avoids float64 on mps, but is not shown the device here.
        caller = calling_module()
        is_torchs_choice = caller.startswith("torch.") and caller != "torch.nn.modules.module"
        if result.spec.device.type == "mps" and not is_torchs_choice:
            raise Refusal(
                "puts float64 on mps, which has none. Use float32, or do this on the CPU", "dtype"
            )
