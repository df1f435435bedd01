"""The quick fixes: silence a finding, and write down what a function returns."""

import ast
import io
import re
import tokenize
from collections.abc import Sequence
from dataclasses import dataclass

from shapesafe.annotate.spelling import Spelling, dtype_class
from shapesafe.editor.syntax import (
    FunctionNode,
    TypedFile,
    definitions_at,
    statements_in,
    tensor_parts,
)
from shapesafe.spec.dtypes import DTYPE_CLASSES
from shapesafe.static.project.index import Index
from shapesafe.static.project.sources import SourceFile

_IGNORE_WITH_CODES = re.compile(r"#\s*type:\s*ignore\s*\[[^\[\]#]+(?=\])")
_TUPLE_ITEM = re.compile(r"[\w|]+\[[^\[\]]*\](?: on [\w:]+)?|[^, ][^,]*")
_CLASS_BY_TEXT = {name.lower(): name for name in DTYPE_CLASSES} | {"Tensor": "Shaped"}


@dataclass(frozen=True)
class Insertion:
    line: int
    column: int
    text: str


@dataclass(frozen=True)
class Fix:
    title: str
    insertions: Sequence[Insertion]


def ignoring(source: SourceFile, line: int, code: str) -> Fix | None:
    """None where the line cannot have a comment: within a string, or before a backslash."""
    comment, title = f"# type: ignore[{code}]", f"Add `# type: ignore[{code}]`"
    for token in _tokens(source):
        row, column = token.start[0], token.start[1] + 1
        if row == line and token.type == tokenize.COMMENT:
            if listed := _IGNORE_WITH_CODES.match(token.string):
                return Fix(title, [Insertion(line, column + listed.end(), f", {code}")])
            return Fix(title, [Insertion(line, column, f"{comment}  ")])  # it counts only if first
        if row == line and token.type in (tokenize.NEWLINE, tokenize.NL):
            end = len(source.line(line).rstrip()) + 1
            return Fix(title, [Insertion(line, end, f"  {comment}")])
    return None


def return_annotation(file: TypedFile, line: int) -> Fix | None:
    """For the function that has this line, if each of its `return`s gives the same known type."""
    source = file.source
    function = next(reversed(definitions_at(source.tree, line)), None)
    if not isinstance(function, FunctionNode) or function.returns:
        return None
    if Index(source).is_generator(function) or not _always_leaves(function.body):
        return None
    spelling = Spelling(source.tree)
    returns = (s for s in statements_in(function, nested=False) if isinstance(s, ast.Return))
    types = (file.type_of(statement) for statement in returns)
    texts = {inferred and _annotation(inferred.text, function, spelling) for inferred in types}
    if len(texts) != 1 or not (text := texts.pop()):
        return None
    insertions = [Insertion(*_end_of_parameters(source, function), f" -> {text}")]
    if imports := "\n".join(spelling.imports()):
        insertions.append(_import_insertion(source, spelling.position, imports))
    return Fix(f"Annotate the result: `{text}`", insertions)


def _annotation(text: str, function: FunctionNode, spelling: Spelling) -> str | None:
    if text.startswith("(") and " | " not in text:
        items = _TUPLE_ITEM.findall(text[1:-1])
        parts = [_annotation(item, function, spelling) or "" for item in items]
        # A longer tuple's text is cut short.
        return f"tuple[{', '.join(parts)}]" if all(parts) and len(parts) < 8 else None
    if (tensor := tensor_parts(text)) is None or tensor[1] == ["..."]:
        return None
    dtype, axes = tensor
    is_exact = all(
        any(c.members and d in c.members for c in DTYPE_CLASSES.values()) for d in dtype.split("|")
    )
    name = dtype_class(dtype.split("|")) if is_exact else _CLASS_BY_TEXT.get(dtype, "Shaped")
    constants = (node.value for node in ast.walk(function.args) if isinstance(node, ast.Constant))
    bound = {word.lstrip("#") for c in constants if isinstance(c, str) for word in c.split()}
    return spelling.tensor(name, [_axis(size, bound) for size in axes])


def _axis(size: str, bound: set[str]) -> str:
    """Arithmetic can use only the names that the arguments bind."""
    if size.lstrip("*").isidentifier() or size == "...":
        return size
    names = set(re.findall(r"[^\W\d]\w*", size)) - {"min", "max"}
    return size if size != "?" and names <= bound else "_"


def _always_leaves(block: Sequence[ast.stmt]) -> bool:
    """Whether it cannot run off its end, and so return None."""
    match block[-1] if block else None:
        case ast.If(_, body, orelse):
            return _always_leaves(body) and _always_leaves(orelse)
        case ast.With(_, body):
            return _always_leaves(body)
        case last:
            return isinstance(last, ast.Return | ast.Raise)


def _end_of_parameters(source: SourceFile, function: FunctionNode) -> tuple[int, int]:
    depth, previous = 0, (function.lineno, 0)
    for token in (token for token in _tokens(source) if token.start[0] >= function.lineno):
        if token.type == tokenize.OP:
            if token.string == ":" and not depth:
                break
            depth += (token.string in "([{") - (token.string in ")]}")
        previous = token.end
    return previous[0], previous[1] + 1


def _import_insertion(source: SourceFile, position: int, imports: str) -> Insertion:
    if position:
        line = source.tree.body[position - 1].end_lineno or 1
        return Insertion(line, len(source.line(line)) + 1, f"\n{imports}")
    first = source.tree.body[0]
    line = min(node.lineno for node in (first, *getattr(first, "decorator_list", ())))
    return Insertion(line, 1, f"{imports}\n")


def _tokens(source: SourceFile) -> list[tokenize.TokenInfo]:
    return list(tokenize.generate_tokens(io.StringIO(source.text).readline))
