"""The backward pass, and the forward line to blame when it fails."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from shapesafe.dryrun.diagnosis import Failure, Kind, headline
from shapesafe.dryrun.fake import internals
from shapesafe.dryrun.fake.errors import Refusal
from shapesafe.dryrun.fake.run import Moment, Run, Write
from shapesafe.dryrun.fake.tensor import FakeTensor
from shapesafe.dryrun.problems import Exhibit, Problem, expression_at
from shapesafe.params.losses import graph_nodes

_CHANGED = re.compile(r"modified by an inplace operation: \[\S+ \[([\d, ]*)\]\]")


class Backward:
    def __init__(self, run: Run, names: dict[int, str]) -> None:
        self._run, self._names = run, names
        self._node: int | None = None
        """The number of the node that is running."""
        self.leaves: list[Tensor] = []

    def propagate(self, loss: Tensor) -> None:
        with ExitStack() as stack:
            with internals.no_torch_function():
                self.leaves = list(self._prepare(loss))
                for leaf in self.leaves:
                    # A custom Function can be handed a real tensor, whose gradient must survive.
                    if not self._run.owns(leaf):
                        stack.callback(_set_grad, leaf, leaf.grad)
                        leaf.grad = None
            torch.autograd.backward(loss)
        self._node = None

    def _prepare(self, loss: Tensor) -> Iterator[Tensor]:
        node: Any
        for node, leaf in graph_nodes(loss):
            if isinstance(leaf, Tensor):
                yield leaf
            else:
                node.register_prehook(partial(self._starting, internals.node_number(node)))

    def _starting(self, number: int, gradients: object) -> None:
        self._node = number

    def blame(self, error: BaseException, failure: Failure) -> Failure:
        """Move a failure to the forward line, unless the user's own code raised it."""
        if self._node is None or failure.problem.site is not None:
            return failure
        index = self._run.moment_of(self._node)
        moment = self._run.moments[index]
        actor = expression_at(moment.site) or "this line"
        module = self._names.get(id(moment.module), "")
        if failure.kind is Kind.UNDECIDED:
            return replace(failure, problem=replace(failure.problem, site=moment.site))
        if changed := _CHANGED.search(str(error)):
            shape = tuple(int(size) for size in re.findall(r"\d+", changed[1]))
            if write := self._write_after(index, shape):
                return Failure(self._changed_in_place(write, moment))
        if "a second time" in str(error):
            text = f"the graph of {actor} was freed by an earlier backward pass, and is used again"
            advice = (
                "A tensor kept from an earlier step needs .detach(), "
                "and a loss function must not call .backward() itself."
            )
            return Failure(Problem(moment.site, "grad", text, module, notes=(advice,)))
        message = headline(error) if isinstance(error, Refusal) else f"fails: {headline(error)}"
        operands = self._run.fault.operands if self._run.fault else ()
        exhibits = tuple(Exhibit(f"tensor {n}", t.spec) for n, t in enumerate(operands[:4], 1))
        code = failure.problem.code if isinstance(error, Refusal) else "grad"
        text = f"the backward pass of {actor} {message}"
        return Failure(Problem(moment.site, code, text, module, exhibits))

    def _write_after(self, index: int, shape: tuple[int, ...]) -> Write | None:
        """The first change, after the call at `index`, to a tensor that that call could save."""
        moments = self._run.moments
        if index + 1 >= len(moments):
            return None
        start, end = moments[index], moments[index + 1]
        writes = [w for w in self._run.writes if w.moment.node >= end.node and w.born <= end.clock]
        writes = [write for write in writes if write.moment is not start]
        touched = [
            write for write in writes if write.born in start.blocks or write.born > start.clock
        ]
        return next(iter(touched or [w for w in writes if w.spec.shape == shape]), None)

    def _changed_in_place(self, write: Write, reader: Moment) -> Problem:
        site = write.moment.site
        where = f" on {reader.site.seen_from(site.file)}" if site and reader.site else ""
        text = (
            f"{expression_at(site) or 'this line'} changes in place a tensor that "
            f"{expression_at(reader.site) or 'the call'}{where} needs for its backward pass"
        )
        advice = (
            "Make a new tensor instead: x = x + y for x += y, inplace=False, or .clone() first."
        )
        module = self._names.get(id(write.moment.module), "")
        return Problem(site, "grad", text, module, (Exhibit("changed", write.spec),), (advice,))


def _set_grad(leaf: Tensor, gradient: Tensor | None) -> None:
    with internals.no_torch_function():
        leaf.grad = gradient


def cut_off(loss: Tensor, text: str) -> Problem:
    """The loss has no graph, or one that reaches no parameter."""
    site = loss.cut if isinstance(loss, FakeTensor) else None
    if site is None:
        advice = "Look for .detach(), .item(), argmax, torch.tensor(...) or torch.no_grad()."
        return Problem(None, "grad", text, notes=(advice,))
    cause = f"{text}: {expression_at(site) or 'this line'} has no gradient"
    advice = "Compute the loss from tensors that were never detached, rounded or made into numbers."
    return Problem(site, "grad", cause, notes=(advice,))
