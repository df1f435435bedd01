"""Trainable layers and tensors that `forward` uses and its module has not registered."""

import ast
from collections.abc import Iterable, Iterator
from typing import Final

from shapesafe.static.entries.instances import own_changes
from shapesafe.static.library.pytorch.tree import BUFFER, UNNAMED, instances, options, tensors
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.definitions import ClassValue, DictValue, Instance
from shapesafe.static.objects.heap import REST, ListValue, Location
from shapesafe.static.project.index import Index
from shapesafe.static.project.syntax import nodes_in
from shapesafe.static.state.join import elements
from shapesafe.static.values import TensorValue, Value

_FATE: Final = "never trained, saved or moved"


def report_unregistered(m: AbstractMachine, root: Instance, start: int) -> None:
    """Warn of unregistered layers, after a run of `forward` that began at serial `start`."""
    tree = list(instances(m, root))
    used = sorted(m.log.called.keys() - tree, key=lambda layer: layer.serial)
    if any(REST in module.slots or UNNAMED in module.slots for module in tree):
        return
    loose = [
        (owner, name, tensor)
        for owner in tree
        if owner.cls.module and owner.cls.module.is_checked
        for name, tensor in _loose_tensors(m, owner)
    ]
    if not (used or loose):
        return
    owned = {tensor for _, tensor in tensors(m, root, buffers=False).named}
    for owner, name, tensor in loose:
        if tensor not in owned and (place := _assignment(owner.cls, name)):
            _report_tensor(m, place, name, tensor)
    unregistered = [layer for layer in used if any(t not in owned for t in _trainable(m, layer))]
    for owner in tree:
        for key, value in owner.slots.items():
            # A layer that was handed in may well be registered elsewhere, and hidden on purpose.
            layers = (one for one in _held(m.settle(value)) if isinstance(one, Instance))
            held = [layer for layer in layers if layer.serial > owner.serial]
            if any(layer in unregistered for layer in held) and (
                place := _assignment(owner.cls, key)
            ):
                message = f"the layers in self.{key} are not registered, so they are {_FATE}"
                advice = "hold them in an nn.ModuleList or an nn.ModuleDict"
                m.reporter.at(place, "warning", "parameters", f"{message}; {advice}")
    for layer in unregistered:
        if layer.serial > start and layer.made and _is_untouched(m, layer):
            message = f"this layer is made anew in each forward pass, so it is {_FATE}"
            m.reporter.at(layer.made, "warning", "parameters", f"{message}; make it in __init__")


def _loose_tensors(m: AbstractMachine, owner: Instance) -> Iterator[tuple[str, TensorValue]]:
    """Parameters inside a list or a dict, and attributes that need a gradient and are none."""
    for name, slot in owner.slots.items():
        if not isinstance(name, str) or (BUFFER, name) in owner.slots:
            continue
        value = m.settle(slot)
        if isinstance(value, TensorValue) and value.requires_grad and not value.is_parameter:
            yield name, value
        for tensor in map(m.settle, _held(value)):
            if isinstance(tensor, TensorValue) and tensor.requires_grad and tensor.is_parameter:
                yield name, tensor


def _report_tensor(m: AbstractMachine, place: Location, name: str, tensor: TensorValue) -> None:
    """Warn of a tensor if the constructor made it; any other may be registered elsewhere."""
    index = Index(place.source)
    parts = [part for node in _statements_about(place, name) for part in nodes_in(node)]
    if tensor.is_parameter:
        is_own = any(index.callee_name(part) == "Parameter" for part in parts)
        message = f"the parameters in self.{name} are not registered, so they are {_FATE}"
        advice = "hold them in an nn.ParameterList or an nn.ParameterDict"
    else:
        is_own = any(_is_meant_to_learn(index, part) for part in parts)
        message = f"self.{name} is no parameter, so it is {_FATE}"
        advice = "wrap the whole value in nn.Parameter(...)"
    if is_own:
        m.reporter.at(place, "warning", "parameters", f"{message}; {advice}")


def _trainable(m: AbstractMachine, layer: Instance) -> list[TensorValue]:
    found = (tensor for _, tensor in tensors(m, layer, buffers=False).named)
    return [tensor for tensor in found if isinstance(tensor, TensorValue) and tensor.requires_grad]


def _is_untouched(m: AbstractMachine, layer: Instance) -> bool:
    """Whether this is one of torch's layers, other than a norm, whose weights nobody sets."""
    made = layer.made
    is_built_in = bool(layer.cls.module and layer.cls.module.is_stub)
    if made is None or not is_built_in or "Norm" in layer.cls.name:
        return False
    used = {getattr(part, "attr", None) for part in _nodes_around(made)}
    return used.isdisjoint({"weight", "load_state_dict"})


def _is_meant_to_learn(index: Index, node: ast.AST) -> bool:
    """Whether the code asks for a gradient, or computes a new tensor from a new parameter."""
    match node:
        case ast.keyword("requires_grad", ast.Constant(True)) | ast.Call(
            ast.Attribute(attr="requires_grad_"), [] | [ast.Constant(True)]
        ):
            return True
        case ast.BinOp(left, ast.Mult() | ast.Div(), right):
            return "Parameter" in (index.callee_name(left), index.callee_name(right))
        case ast.Call(ast.Attribute(owner, "cuda")):
            return index.callee_name(owner) == "Parameter"
    return False


def _nodes_around(place: Location) -> list[ast.AST]:
    """Return the nodes of the innermost function, or top-level statement, around the place."""
    nodes: list[ast.AST] = []
    candidates: Iterable[ast.AST] = place.source.tree.body
    while whole := next((node for node in candidates if _holds(node, place)), None):
        nodes = nodes_in(whole)
        candidates = [node for node in nodes[1:] if isinstance(node, ast.FunctionDef)]
    return nodes


def _holds(node: ast.AST, place: Location) -> bool:
    return isinstance(node, ast.stmt) and node.lineno <= place.node.lineno <= (node.end_lineno or 0)


def _statements_about(place: Location, attribute: str) -> list[ast.AST]:
    """The simple statements of the constructor that name this attribute."""
    simple = ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Expr
    statements = (node for node in _nodes_around(place) if isinstance(node, simple))
    return [
        node
        for node in statements
        if any(getattr(part, "attr", None) == attribute for part in nodes_in(node))
    ]


def _held(value: Value) -> Iterator[Value]:
    if isinstance(value, ListValue):
        value = elements(value.items)
    elif isinstance(value, DictValue):
        value = tuple(value.slots.values())
    for item in value if isinstance(value, tuple) else ():
        yield from options(item)


def _assignment(cls: ClassValue, name: object) -> Location | None:
    for base in cls.mro:
        for method in base.methods if base.module and base.module.is_checked else ():
            target = own_changes(method.node)[0].get(str(name))
            if method.name == "__init__" and isinstance(target, ast.Attribute):
                return Location(method.home.module.source, target)
    return None
