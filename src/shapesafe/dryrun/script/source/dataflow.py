"""How the names of a program are updated, and which are computed from which."""

import ast
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum, auto

from shapesafe.dryrun.script.source.lifetimes import fresh_updates
from shapesafe.dryrun.script.source.names import (
    assignments,
    grown_in,
    grown_names,
    name_of,
    read_names,
    size_names,
    target_names,
    trimmed_names,
)


class Update(Enum):
    """How a name's new value follows from its old one."""

    ADD = auto()
    WRAP = auto()
    """`position = (position + 1) % capacity`"""
    CLAMP = auto()
    """`size = min(size + 1, capacity)`"""
    OTHER = auto()


def update_of(node: ast.AST, name: str) -> tuple[Update, ast.expr | None]:
    """The kind of a statement that grows `name`, with the expression of its limit if it has one."""
    if isinstance(node, ast.AugAssign):
        if isinstance(node.op, ast.Mod):
            return Update.WRAP, node.value
        return Update.ADD if isinstance(node.op, ast.Add | ast.Sub) else Update.OTHER, None
    value = next((v for target, v in assignments(node) if name_of(target) == name), None)
    match value:
        case ast.BinOp(op=ast.Add() | ast.Sub()) if _is_step(value, name):
            return Update.ADD, None
        case ast.BinOp(left=step, op=ast.Mod(), right=limit) if _is_step(step, name):
            return Update.WRAP, limit
        case ast.Call(func=ast.Name(id="min"), args=[first, second]):
            for step, limit in (first, second), (second, first):
                if _is_step(step, name):
                    return Update.CLAMP, limit
    return Update.OTHER, None


def _is_step(node: ast.expr, name: str) -> bool:
    match node:
        case ast.BinOp(left=left, op=ast.Add() | ast.Sub()) if name_of(left) == name:
            return True
        case ast.BinOp(op=ast.Add(), right=right):
            return name_of(right) == name
    return False


def _is_uneven(node: ast.AST) -> bool:
    amount = node.value if isinstance(node, ast.AugAssign | ast.Assign) else node
    return any(isinstance(part, ast.Call | ast.Compare) for part in ast.walk(amount)) or (
        isinstance(node, ast.AugAssign) and not isinstance(amount, ast.Constant)
    )


class Dataflow:
    """Facts by name over all of the user's files, whatever the order in which lines run."""

    def __init__(self) -> None:
        self.carried: set[str] = set()
        """Names whose new value is computed from their old one."""
        self.filled: set[str] = set()
        """Containers that are assigned to item by item."""
        self.loop_targets: set[str] = set()
        self.drawn: set[str] = set()
        """Iterators that `next` is called on."""
        self.trimmed: set[str] = set()
        """Containers that drop some of their items."""
        self._computed: set[str] = set()
        self._listed: set[str] = set()
        self.uneven: set[str] = set()
        """Carried names that change by something other than a constant."""
        self.sizes: defaultdict[str, set[str]] = defaultdict(set)
        """For each name, those whose values went into its size."""
        self._sources: defaultdict[str, set[str]] = defaultdict(set)

    def add(self, tree: ast.AST, is_users: bool) -> None:
        """Of a framework's file, only the counters are noted: its names would tie all to all."""
        fresh = fresh_updates(tree) if is_users else set()
        for node in ast.walk(tree):
            if not is_users:
                self.carried.update(() if isinstance(node, ast.Call) else grown_names(node))
                continue
            for target, value in assignments(node):
                self._flow(target_names(target), value)
                self._note_items(target)
                is_listed = isinstance(value, ast.List | ast.Tuple) and not isinstance(
                    target, ast.Tuple
                )
                is_listed &= isinstance(node, ast.Assign | ast.AnnAssign)
                (self._listed if is_listed else self._computed).update(target_names(target))
                for bound in target_names(target):
                    self.sizes[bound] |= size_names([value])
            for name in grown_names(node):
                self._flow([name], node)
                self.sizes[name] |= size_names([node])
                if not (isinstance(node, ast.Call) and name_of(node.func) == "append"):
                    self._computed.add(name)
                if not isinstance(node, ast.Call) and (node, name) not in fresh:
                    self.carried.add(name)
                    if _is_uneven(node):
                        self.uneven.add(name)
            self.trimmed.update(trimmed_names(node))
            self._add_control(node)

    def is_listed(self, name: str | None) -> bool:
        """Whether it is only ever written out and appended to, so no value decides its length."""
        return name in self._listed and name not in self._computed

    def sources_of(self, names: Iterable[str]) -> set[str]:
        """These names, and all that they may have been computed from."""
        found, waiting = set(), list(names)
        while waiting:
            if (name := waiting.pop()) not in found:
                found.add(name)
                waiting += self._sources.get(name, ())
        return found

    def _flow(self, names: Iterable[str], value: ast.AST) -> None:
        for name in names:
            self._sources[name] |= read_names(value)

    def _note_items(self, target: ast.expr) -> None:
        for part in target.elts if isinstance(target, ast.Tuple) else [target]:
            is_item = isinstance(part, ast.Subscript) and not isinstance(part.slice, ast.Constant)
            if is_item and (name := name_of(part)) is not None:
                self.filled.add(name)

    def _add_control(self, node: ast.AST) -> None:
        match node:
            case ast.AugAssign(target=target):
                self._note_items(target)
            case ast.For(iter=bound) | ast.While(test=bound):
                self.loop_targets.update(target_names(getattr(node, "target", node)))
                self._flow(grown := grown_in(node.body), bound)
                for name in grown:
                    self.sizes[name] |= size_names([bound])
            case ast.FunctionDef(name=name, args=arguments):
                for part in ast.walk(node):
                    if isinstance(part, ast.Return | ast.Yield) and part.value is not None:
                        self._flow([name], part.value)
                        self.sizes[name] |= size_names([part.value])
                positional = [a.arg for a in arguments.args if a.arg not in ("self", "cls")]
                self._computed.update(positional)
                for position, parameter in enumerate(positional):
                    self._sources[parameter].add(f"{name}({position})")
            case ast.Call(func=ast.Name(id="next"), args=[iterator, *_]):
                self.drawn.update(target_names(iterator))
            case ast.Call(func=callee, args=given, keywords=keywords):
                for position, argument in enumerate(given):
                    self._flow([f"{name_of(callee)}({position})"], argument)
                for keyword in keywords:
                    self._flow([keyword.arg or ""], keyword.value)
