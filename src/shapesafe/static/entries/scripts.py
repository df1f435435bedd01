"""The checks that need a whole script: its checkpoints' keys, and unregistered layers."""

from shapesafe.static.entries.unregistered import report_unregistered
from shapesafe.static.library.pytorch.checkpoints import report_resume_keys
from shapesafe.static.library.pytorch.tree import instances
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.definitions import Instance
from shapesafe.static.objects.heap import next_serial


def report_script(m: AbstractMachine) -> None:
    report_resume_keys(m)
    if m.log.backward_passes:
        own = (one for one in m.log.called if one.cls.module and one.cls.module.is_checked)
        inner: set[Instance] = set()
        for model in sorted(own, key=lambda one: one.serial):
            if model not in inner:
                inner.update(instances(m, model))
                report_unregistered(m, model, next_serial())
