"""The annotations that one function lacks, and that all its recorded calls fit."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Final

from shapesafe.annotate.forms import ContainerForm, Options, TensorForm, options_of, tensors_in
from shapesafe.annotate.names import Naming, Vocabulary, names_in
from shapesafe.annotate.roles import Roles
from shapesafe.annotate.spelling import Spelling, dtype_class
from shapesafe.dryrun.script.recording.records import RESULT, FunctionCalls, Seen
from shapesafe.dryrun.script.source.branches import in_same_scope

_MAY_BE_FRACTION: Final = re.compile(
    r"ratio|scale|factor|mult|rate|drop|prob|alpha|beta|gamma|eps|temp|momentum|weight|expan|^(lr|p)$"
)


@dataclass(frozen=True)
class OwnClass:
    name: str


@dataclass(frozen=True, eq=False)
class NewSignature:
    file: str
    node: ast.FunctionDef
    hints: dict[str, Options | OwnClass]
    """By parameter, and `RESULT`."""

    def without_result(self) -> "NewSignature":
        return replace(self, hints={n: hint for n, hint in self.hints.items() if n != RESULT})

    def spelt(self, spelling: Spelling) -> dict[str, str]:
        texts = {
            name: spelling.own_class(hint.name, self.node.lineno)
            if isinstance(hint, OwnClass)
            else _union(hint, spelling)
            for name, hint in self.hints.items()
        }
        return {name: text for name, text in texts.items() if text}


def signature_of(
    function: FunctionCalls, node: ast.FunctionDef, tree: ast.Module, vocabulary: Vocabulary
) -> NewSignature:
    parameters = {parameter.arg: (parameter, default) for parameter, default in _parameters(node)}
    columns = {
        name: [
            (number, c.values[name]) for number, c in enumerate(function.calls) if name in c.values
        ]
        for name in (*parameters, RESULT)
    }
    options = {name: options_of(name, column) for name, column in columns.items()}
    tensors = [tensor for one in options.values() for tensor in tensors_in(one)]
    returns = [one for one in in_same_scope(node.body) if isinstance(one, ast.Return)]
    _name_results(options[RESULT], returns[-1].value if returns else None)
    naming = Naming(function, node, tensors, vocabulary, Roles(node, tree))
    present = [
        one for one in (node.returns, *(p.annotation for p, _ in parameters.values())) if one
    ]
    aliases = [one for one in tree.body if isinstance(one, ast.Assign | ast.AnnAssign)]
    may_use_alias = any(isinstance(part, ast.Name) for one in present for part in ast.walk(one))
    naming.name_axes(names_in([*present, *(aliases if may_use_alias else ())]))

    hints: dict[str, Options | OwnClass] = {}
    is_constructor = node.name == "__init__" and function.is_of_module
    for name, (parameter, default) in parameters.items():
        values = [value for _, value in columns[name]]
        is_optional = isinstance(default, ast.Constant) and default.value is None
        own = list(dict.fromkeys([*options[name], *["None"] * is_optional]))
        is_size = name in naming.arguments or (is_constructor and _is_size(name, function))
        if parameter.annotation or not values:
            continue
        if _is_worth_writing(own):
            hints[name] = own
        elif is_constructor and default is None and (cls := _settings_class(values)):
            hints[name] = cls
        elif is_size and (default is None or is_optional) and own in (["int"], ["int", "None"]):
            hints[name] = own  # The checker follows a size only if it knows it for an int.
        elif own == ["float"] and tensors and not is_constructor:
            hints[name] = own  # What is unknown may be a tensor, so `x / scale` would be unknown.
    if node.returns is None and _is_worth_writing(options[RESULT]):
        hints[RESULT] = _or_number(options[RESULT]) if _returns_a_sum(node) else options[RESULT]
    return NewSignature(function.file, node, hints)


def _parameters(node: ast.FunctionDef) -> Iterator[tuple[ast.arg, ast.expr | None]]:
    """Each with its default. `*args` and `**kwargs` are left as they are."""
    spec = node.args
    positional = [*spec.posonlyargs, *spec.args]
    defaults = [*[None] * (len(positional) - len(spec.defaults)), *spec.defaults]
    return zip([*positional, *spec.kwonlyargs], [*defaults, *spec.kw_defaults], strict=True)


def _name_results(options: Options, returned: ast.expr | None) -> None:
    for option in options:
        match option, returned:
            case _, ast.IfExp(_, first, second):
                _name_results([option], second)
                _name_results([option], first)
            case TensorForm(), ast.Name(variable):
                option.variable = variable
            case ContainerForm("tuple", items), ast.Tuple(parts) if len(items) == len(parts):
                for item, part in zip(items, parts, strict=True):
                    _name_results(item, part)
            case ContainerForm("list", [item]), _:
                _name_results(item, returned)


def _returns_a_sum(node: ast.FunctionDef) -> bool:
    """Whether it returns a variable that starts as a number, and stays one if a loop is empty."""
    nodes = list(ast.walk(node))
    starts = (one for one in nodes if isinstance(one, ast.Assign) and _is_number(one.value))
    totals = {name for start in starts for target in start.targets for name in _names(target)}
    returns = (one for one in nodes if isinstance(one, ast.Return))
    return any(totals & _names(statement) for statement in returns)


def _is_number(node: ast.expr) -> bool:
    parts = node.elts if isinstance(node, ast.Tuple) else [node]
    return any(isinstance(part, ast.Constant) and part.value == 0 for part in parts)


def _names(node: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _or_number(options: Options) -> Options:
    """With `float` beside each scalar tensor."""
    widened: Options = []
    for option in options:
        if isinstance(option, ContainerForm):
            option = ContainerForm(option.kind, [*map(_or_number, option.items)])
        widened += [option, *["float"] * (isinstance(option, TensorForm) and not option.axes)]
    return widened


def _is_worth_writing(options: Options) -> bool:
    return any(tensors_in(options)) and "object" not in options


def _settings_class(values: list[Seen]) -> OwnClass | None:
    first = values[0]
    return OwnClass(first.name) if first.kind == "settings" and len(set(values)) == 1 else None


def _is_size(name: str, function: FunctionCalls) -> bool:
    real = (call for call in function.calls if not call.is_probe)
    is_positive = all(call.settings.get(name, 1) > 0 for call in real)
    return is_positive and not _MAY_BE_FRACTION.search(name.lower())


def _union(options: Options, spelling: Spelling) -> str:
    texts = [_option(option, spelling) for option in options]
    return "object" if "object" in texts else " | ".join(dict.fromkeys(texts))


def _option(option: TensorForm | ContainerForm | str, spelling: Spelling) -> str:
    if isinstance(option, TensorForm):
        return spelling.tensor(dtype_class(option.dtypes), [axis.text for axis in option.axes])
    if isinstance(option, ContainerForm):
        items = ", ".join(_union(item, spelling) for item in option.items)
        return f"{option.kind}[{'str, ' * (option.kind == 'dict')}{items}]"
    return option
