"""Values and places in the user's own words."""

import ast
from collections.abc import Iterable, Iterator, Reversible
from itertools import takewhile
from typing import Final

from shapesafe.spec.facts import Facts
from shapesafe.spec.findings import Revealed
from shapesafe.spec.sizes import Size, is_opaque
from shapesafe.spec.tensor_type import describe_tensor
from shapesafe.static.objects.callables import Bound
from shapesafe.static.objects.definitions import ClassValue, DictValue, Instance
from shapesafe.static.objects.heap import REST, Conditional, ListValue, Location
from shapesafe.static.project.sources import SourceFile
from shapesafe.static.state.frames import Frame
from shapesafe.static.values import (
    UNKNOWN,
    Axes,
    DType,
    OpenShape,
    Scalar,
    TensorValue,
    Value,
    is_size,
)

_MAX_TEXT: Final = 60
_MAX_CALLERS: Final = 6
_MAX_OPERANDS: Final = 6
_SYMBOLS: Final[dict[type, str]] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.MatMult: "@",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.Invert: "~",
    ast.USub: "-",
    ast.UAdd: "+",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}


def size_text(facts: Facts, size: Size | Axes) -> str:
    simple = size if isinstance(size, Axes) else facts.simplify(size)
    return "?" if is_size(simple) and is_opaque(simple) else str(simple)


def value_text(facts: Facts, value: Value) -> str:
    """`float32[batch, 64]`, `(3, 3)`, `Linear`"""
    match value:
        case TensorValue(shape=shape, dtype=dtype, device=device):
            parts = shape.parts() if isinstance(shape, OpenShape) else shape
            where = str(device) if device and device.kind not in (None, "cpu") else None
            return describe_tensor(
                str(dtype or "Tensor"), (size_text(facts, p) for p in parts), where
            )
        case tuple():
            return f"({', '.join(value_text(facts, item) for item in value[:8])})"
        case ListValue(items=tuple() as items):
            return f"[{', '.join(_item_text(facts, item) for item in items[:8])}]"
        case DictValue():
            pairs = list(value.slots.items())[:8]
            texts = (
                f"{key!r}: {_item_text(facts, item)}" for key, item in pairs if key is not REST
            )
            return f"{{{', '.join(texts)}{', ...' * (REST in value.slots)}}}"
        case Instance():
            return value.cls.name
        case ClassValue():
            return f"type[{value.name}]"
        case Conditional():
            return " | ".join(
                dict.fromkeys(value_text(facts, option) for option in value.options())
            )
        case Scalar():
            return value.kind.__name__
        case DType():
            return f"torch.{value}"
        case None | bool() | float() | str():
            return repr(value)
    return size_text(facts, value) if is_size(value) else "unknown"


def _item_text(facts: Facts, item: Value) -> str:
    return (
        "..."
        if isinstance(item, ListValue | DictValue | tuple | Conditional)
        else value_text(facts, item)
    )


def revealed(facts: Facts, tensor: TensorValue) -> Revealed:
    shape = None
    if tensor.sizes is not None:
        sizes = map(facts.simplify, tensor.sizes)
        shape = tuple(n if isinstance(n, int) else None if is_opaque(n) else str(n) for n in sizes)
    dtype, device = tensor.dtype, tensor.device
    return Revealed(shape, dtype.exact if dtype else None, device.kind if device else None)


def code_text(source: SourceFile, node: ast.expr | ast.stmt) -> str:
    """The code as it was written, on one line and cut short."""
    line = source.line(node.lineno)
    if node.end_lineno == node.lineno and line.isascii():  # most are a name, such as `F.relu`
        text = line[node.col_offset : node.end_col_offset]
        if len(text) <= _MAX_TEXT and text.replace(".", "").isidentifier():
            return text
    lines = [line.encode() for line in source.lines[node.lineno - 1 : node.end_lineno]] or [b""]
    lines[-1] = lines[-1][: node.end_col_offset]
    lines[0] = lines[0][node.col_offset :]
    text = " ".join(b" ".join(lines).decode(errors="replace").split())
    text = text.replace("( ", "(").replace(", )", ")").replace(" )", ")")
    return text if len(text) <= _MAX_TEXT else f"{text[: _MAX_TEXT - 3]}..."


def subject_of(frame: Frame) -> str:
    """What the frame's operation calls: "self.head", "self.net[2]", "F.linear", "`+`"."""
    source = frame.module.source
    match frame.node:
        case ast.Call(func=ast.Attribute(value=owner, attr=name)) if not _is_short(source, owner):
            return f"`.{name}`"
        case ast.Call(func=callee):
            return code_text(source, callee) + _path_to_layer(frame.layers)
        case ast.BinOp(op=op) | ast.UnaryOp(op=op) | ast.Compare(ops=[op, *_]):
            return f"`{_SYMBOLS.get(type(op), 'in')}`"
        case ast.AugAssign(op=op):
            return f"`{_SYMBOLS[type(op)]}=`"
        case ast.Subscript() | ast.Attribute() | ast.Name():
            return f"`{code_text(source, frame.node)}`"
    return frame.function.name if frame.function else "this line"


def _is_short(source: SourceFile, node: ast.expr) -> bool:
    text = code_text(source, node)
    return "(" not in text and len(text) < _MAX_TEXT - 3


def _path_to_layer(layers: tuple[Instance, ...]) -> str:
    text = ""
    for outer, inner in zip(layers, layers[1:], strict=False):  # noqa: RUF007
        name = _name_within(outer, inner, depth=3)
        if name is None:
            break
        text += name
    return text


def _name_within(outer: Instance, inner: Instance, depth: int) -> str | None:
    for key, child in outer.slots.items():
        if isinstance(child, Instance) and isinstance(key, str) and depth:
            rest = "" if child is inner else _name_within(child, inner, depth - 1)
            if rest is not None:
                return (f"[{key}]" if key.isdigit() else f".{key}") + rest
    return None


def details_of(
    frame: Frame, facts: Facts, root: Instance | None, called: Reversible[Instance]
) -> list[str]:
    """The operation's tensors, the layer that it calls, and the calls that led here."""
    source = frame.module.source
    lines = []
    for node, value in list(_operands(frame))[:_MAX_OPERANDS]:
        line = frame.assigned.get(node.id) if isinstance(node, ast.Name) else None
        origin = f", from {source.place(line)}" if line else ""
        lines.append(f"{code_text(source, node)}: {value_text(facts, value)}{origin}")
    made = next((layer for layer in reversed(frame.layers) if layer.made), None)
    if made and made.made:
        layers = frame.layers[: frame.layers.index(made) + 1]
        callee = code_text(source, frame.node.func) if isinstance(frame.node, ast.Call) else "self"
        lines.append(f"{callee}{_path_to_layer(layers)} = {construction(made, facts, source)}")
        lines += _builders(made, root, source)
    elif isinstance(block := frame.receiver, Instance) and block.made and block is not root:
        lines.append(f"in {construction(block, facts, source)}")
        lines += _builders(block, root, source)
    lines = list(dict.fromkeys(lines))
    previous = _previous_layer(frame, called)
    if previous and (builders := _builders(previous, root, source)):
        lines += [f"the layer before it: {construction(previous, facts, source)}", *builders]
    return [*lines, *_listed("called from", frame.callers(), source)]


def construction(instance: Instance, facts: Facts, reader: SourceFile) -> str:
    """`nn.Linear(128, 10), line 9`"""
    made = instance.made
    if made is None or not isinstance(made.node, ast.Call):
        return instance.cls.name
    arguments = [
        (f"{name}=" if name else "") + value_text(facts, value)
        for name, value in instance.arguments
    ]
    if (
        any("unknown" in text for text in arguments)
        or len(arguments) > _MAX_OPERANDS
        or not arguments
    ):
        return f"{code_text(made.source, made.node)}, {place_text(made, reader)}"
    callee = code_text(made.source, made.node.func)
    return f"{callee}({', '.join(arguments)}), {place_text(made, reader)}"


def place_text(place: Location, reader: SourceFile) -> str:
    """ "line 9", with the file's name if that is not the one that the finding is in."""
    line = place.source.place(place.node.lineno)
    return line if place.source.path == reader.path else f"{place.source.path.name}, {line}"


def _listed(verb: str, calls: Iterable[Location], reader: SourceFile) -> list[str]:
    lines = (f"{verb} {place_text(at, reader)}: {code_text(at.source, at.node)}" for at in calls)
    return list(dict.fromkeys(lines))[:_MAX_CALLERS]


def _builders(layer: Instance, root: Instance | None, reader: SourceFile) -> list[str]:
    """The lines that built the blocks around a layer, short of the one that built the model."""
    calls = takewhile(lambda call: not (root and call == root.made), layer.built_by)
    return _listed("built by", calls, reader)


def _previous_layer(frame: Frame, called: Reversible[Instance]) -> Instance | None:
    """The last layer with a weight matrix to have run, if an operand has one of its sizes."""
    operands = [tensor for _, tensor in _operands(frame) if isinstance(tensor, TensorValue)]
    active: set[Value] = set()
    caller: Frame | None = frame
    while caller:
        active.update(caller.layers)
        caller = caller.parent
    candidates = (layer for layer in reversed(called) if layer not in active)
    for layer in (inner for outer in candidates for inner in _innermost_last(outer, depth=6)):
        weight = layer.slots.get("weight")
        if isinstance(weight, TensorValue) and weight.sizes and len(weight.sizes) > 1:
            is_shared = any(n in (t.sizes or ()) for t in operands for n in weight.sizes[:2])
            return layer if is_shared else None
    return None


def _innermost_last(module: Instance, depth: int) -> Iterator[Instance]:
    """Yield a module, and then its layers from the last to the first."""
    yield module
    for child in reversed(module.slots.values()) if depth else ():
        if isinstance(child, Instance):
            yield from _innermost_last(child, depth - 1)


def unknown_operand(frame: Frame) -> str | None:
    nodes = (node for node, value in _all_operands(frame) if value is UNKNOWN)
    return next((f"`{code_text(frame.module.source, node)}`" for node in nodes), None)


def _all_operands(frame: Frame) -> Iterator[tuple[ast.expr, Value]]:
    values = list(frame.operands)
    nodes: list[ast.expr] = []
    match frame.node:
        case ast.Call(func=callee, args=args, keywords=keywords) if values:
            is_method = isinstance(values[0], Bound) and isinstance(callee, ast.Attribute)
            if isinstance(values[0], Bound) and is_method:
                values[0] = values[0].receiver
            nodes = [callee.value if isinstance(callee, ast.Attribute) and is_method else callee]
            if not any(isinstance(arg, ast.Starred) for arg in args):
                nodes += [*args, *(k.value for k in keywords if all(k.arg for k in keywords))]
        case ast.BinOp(left=left, right=right) | ast.Compare(left=left, comparators=[right]):
            nodes = [left, right]
        case ast.AugAssign(target=left, value=right) | ast.Subscript(value=left, slice=right):
            nodes = [left, right]
        case ast.UnaryOp(operand=only) | ast.Return(value=ast.expr() as only):
            nodes = [only]
        case ast.AnnAssign(value=ast.expr() as only):
            nodes = [only]
    return zip(nodes, values, strict=False)


def _operands(frame: Frame) -> Iterator[tuple[ast.expr, Value]]:
    """Yield the operands that are tensors or hold some, each with its code."""
    for node, value in _all_operands(frame):
        items = value.items if isinstance(value, ListValue) else value
        if isinstance(value, TensorValue):
            yield node, value
        elif isinstance(node, ast.List | ast.Tuple) and isinstance(items, tuple):
            pairs = zip(node.elts, items, strict=True) if len(items) == len(node.elts) else ()
            yield from ((n, item) for n, item in pairs if isinstance(item, TensorValue))
        elif isinstance(value, DictValue) or not isinstance(items, tuple):
            continue
        elif any(isinstance(item, TensorValue) for item in items):
            yield node, value
