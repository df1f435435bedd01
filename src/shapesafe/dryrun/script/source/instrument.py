"""Rewrites a module so that it reports its statements, tests, counters and loops.

Each added call takes a value and gives it back, and the original nodes keep their positions, so
tracebacks and the order of evaluation stay as they were. The calls go to `hooks.Hooks`.
"""

import ast
from typing import Any, Final, TypeVar

from shapesafe.dryrun.script.source.branches import (
    Branch,
    Ending,
    Side,
    branch_of_if,
    in_same_scope,
)
from shapesafe.dryrun.script.source.dataflow import Update, update_of
from shapesafe.dryrun.script.source.names import (
    assigned_in,
    grown_in,
    grown_names,
    name_of,
    read_names,
    target_names,
    value_paths,
)
from shapesafe.dryrun.script.source.program import (
    Condition,
    CounterOperation,
    CounterTest,
    Derivation,
    LoopSite,
    Program,
)

HOOKS: Final = "__shapesafe__"
"""The builtin under which instrumented code finds the hooks."""

_T = TypeVar("_T")
_Node = TypeVar("_Node", bound=ast.AST)
_BLOCKS: Final = ("body", "orelse", "finalbody")
_NOT_COMPUTED: Final = (ast.Name, ast.Constant, ast.Attribute, ast.Lambda, ast.JoinedStr)
_GUARDS: Final = (ast.In, ast.NotIn, ast.Is, ast.IsNot)
_SUSPENDING: Final = (ast.Yield, ast.YieldFrom, ast.Await)


def instrument(tree: ast.Module, file: str, program: Program) -> ast.Module:
    """Change the tree in place, and add what its numbers mean to `program`."""
    rewritten: ast.Module = _Instrumenter(file, program).visit(tree)
    return ast.fix_missing_locations(rewritten)


def _hook(name: str) -> ast.expr:
    return ast.Attribute(ast.Name(HOOKS, ast.Load()), name, ast.Load())


def _call(name: str, at: ast.AST, *arguments: ast.expr | int | str) -> ast.expr:
    given = [a if isinstance(a, ast.expr) else ast.Constant(a) for a in arguments]
    return ast.copy_location(ast.Call(_hook(name), given, []), at)


def _register(table: list[_T], row: _T) -> int:
    table.append(row)
    return len(table) - 1


def _is_text_or_none(node: ast.expr) -> bool:
    is_constant = isinstance(node, ast.Constant) and not isinstance(node.value, int | float)
    return is_constant or isinstance(node, ast.JoinedStr)


def _is_inert(statement: ast.stmt) -> bool:
    """A docstring or a future import must stay first, and a declaration does not run."""
    match statement:
        case ast.Expr(value=ast.Constant()) | ast.ImportFrom(module="__future__"):
            return True
    return isinstance(statement, ast.Global | ast.Nonlocal | ast.Pass)


class _Instrumenter(ast.NodeTransformer):
    def __init__(self, file: str, program: Program) -> None:
        self._file, self._program = file, program
        self._loop: int | None = None
        self._branch: Branch | None = None
        self._following: list[ast.stmt] = []
        self._limits: dict[ast.AST, tuple[str, str]] = {}
        self._modulo_probes: dict[ast.AST, int] = {}

    def visit(self, node: ast.AST) -> Any:
        reports = []
        for name in grown_names(node) if isinstance(node, ast.Assign | ast.AugAssign) else ():
            update, limit = update_of(node, name)
            if limit is not None:
                self._limits[limit] = name, update.name
            else:
                reports.append(
                    ("fill", name) if update is Update.ADD else ("update", name, update.name)
                )
        result = super().visit(node)
        for hook, *arguments in reports:
            result.value = _call(hook, result.value, *arguments, result.value)
        if node in self._limits:
            return _call("update", node, *self._limits[node], result)
        return result

    def generic_visit(self, node: _Node) -> _Node:
        for name, value in ast.iter_fields(node):
            if name in ("annotation", "returns", "pattern", "type_params"):
                continue
            if name in _BLOCKS and isinstance(value, list):
                setattr(node, name, self._block(value))
            elif isinstance(value, list):
                value[:] = [self.visit(v) if isinstance(v, ast.AST) else v for v in value]
            elif isinstance(value, ast.AST):
                setattr(node, name, self.visit(value))
        return node

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        block: list[ast.stmt] = []
        for position, statement in enumerate(statements):
            if not _is_inert(statement):
                number = _register(self._program.statements, (self._file, statement.lineno))
                self._program.ran.append(0)
                mark = ast.Subscript(_hook("ran"), ast.Constant(number), ast.Store())
                block.append(ast.copy_location(ast.Assign([mark], ast.Constant(1)), statement))
            self._following = statements[position + 1 :]
            block.append(self.visit(statement))
        return block

    def _scope(self, node: ast.AST) -> ast.AST:
        outer, self._loop = self._loop, None
        self.generic_visit(node)
        self._loop = outer
        return node

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = _scope

    def visit_If(self, node: ast.If) -> ast.If:
        node.test = self._test(node.test, branch_of_if(node, self._following, self._loop))
        node.body, node.orelse = self._block(node.body), self._block(node.orelse)
        return node

    def visit_IfExp(self, node: ast.IfExp) -> ast.IfExp:
        node.test = self._test(node.test, Branch())
        node.body, node.orelse = self.visit(node.body), self.visit(node.orelse)
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.Assert:
        node.test = self._test(node.test, Branch(false=Side(Ending.STOPS)))
        return node

    def _test(self, node: ast.expr, branch: Branch, is_negated: bool = False) -> ast.expr:
        match node:
            case ast.Constant():
                return node
            case ast.BoolOp():
                node.values = [self._test(value, branch, is_negated) for value in node.values]
                return node
            case ast.UnaryOp(op=ast.Not()):
                node.operand = self._test(node.operand, branch, not is_negated)
                return node
        is_comparison = isinstance(node, ast.Compare)
        reads = frozenset(read_names(node))
        is_guard = isinstance(node, ast.Compare) and isinstance(node.ops[0], _GUARDS)
        can_steer = not (is_guard or reads & {"isnan", "isinf", "isfinite"})
        branch.is_users = self._program.is_users(self._file)
        has_call = any(isinstance(part, ast.Call) for part in ast.walk(node))
        condition = Condition(
            branch, is_negated, name_of(node), reads, is_comparison, has_call, can_steer
        )
        if branch.is_exit and branch.loop is not None:
            self._program.loops[branch.loop].exits.append(condition)
        number = _register(self._program.conditions, condition)
        outer, self._branch = self._branch, branch
        test = self.visit(node)
        self._branch = outer
        return _call("decide", node, number, _hook("questions"), test)

    def visit_For(self, node: ast.For) -> ast.stmt:
        return self._loop_statement(node, tuple(target_names(node.target)))

    def visit_While(self, node: ast.While) -> ast.stmt:
        return self._loop_statement(node, ())

    def _loop_statement(self, node: ast.For | ast.While, targets: tuple[str, ...]) -> ast.stmt:
        # A generator's loop is suspended among other loops, so it has no place on their stack.
        is_suspended = any(isinstance(part, _SUSPENDING) for part in in_same_scope([node]))
        site = LoopSite(targets, assigned_in(node.body), grown_in(node.body))
        number = _register(self._program.loops, site)
        outer, self._loop = self._loop, number
        if isinstance(node, ast.For):
            items = self.visit(node.iter)
            node.iter = items if is_suspended else _call("items", items, items)
        else:
            test = self._test(node.test, Branch(false=Side(Ending.LEAVES_LOOP), loop=number))
            guarded = ast.BoolOp(ast.And(), [_call("turn", test), test])
            node.test = test if is_suspended else ast.copy_location(guarded, test)
        node.body = self._block(node.body)
        self._loop = outer
        node.orelse = self._block(node.orelse)
        if is_suspended:
            return node
        entered = ast.withitem(_call("loop", node, number))
        return ast.copy_location(ast.With([entered], [node]), node)

    def visit_ListComp(self, node: ast.ListComp) -> ast.expr:
        is_suspended = any(isinstance(part, _SUSPENDING) for part in ast.walk(node))
        first, *others = node.generators
        has_call = any(isinstance(part, ast.Call) for part in ast.walk(node.elt))
        is_plain = has_call and not (others or first.ifs or first.is_async or is_suspended)
        is_plain = is_plain and not assigned_in([node.elt])
        self.generic_visit(node)
        if not is_plain:
            return node
        site = LoopSite(tuple(target_names(first.target)), frozenset())
        number = _register(self._program.loops, site)
        first.iter = _call("comprehension", first.iter, number, first.iter)
        return _call("collected", node, node)

    def visit_Compare(self, node: ast.Compare) -> ast.Compare:
        originals = [node.left, *node.comparators]
        operands = [self._derived(operand) for operand in originals]
        for position, operator in enumerate(node.ops):
            left, right = originals[position : position + 2]
            if isinstance(operator, ast.Is | ast.IsNot) or any(
                map(_is_text_or_none, (left, right))
            ):
                continue
            if left in self._modulo_probes and isinstance(operator, ast.Eq | ast.NotEq):
                probe = self._modulo_probes[left]
                operands[position + 1] = _call("remainder", right, probe, operands[position + 1])
            else:
                pair = self._probed(CounterOperation.COMPARE, *operands[position : position + 2])
                operands[position : position + 2] = pair
        node.left, *node.comparators = operands
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.BinOp:
        is_text = _is_text_or_none(node.left)
        self.generic_visit(node)
        if isinstance(node.op, ast.FloorDiv):
            node.left, node.right = self._probed(CounterOperation.DIVIDE, node.left, node.right)
        elif isinstance(node.op, ast.Mod) and not is_text:
            node.left, node.right = self._probed(CounterOperation.MODULO, node.left, node.right)
            self._modulo_probes[node] = len(self._program.probes) - 1
        return node

    def _probed(
        self, operation: CounterOperation, left: ast.expr, right: ast.expr
    ) -> list[ast.expr]:
        number = _register(self._program.probes, CounterTest(operation, self._branch))
        return [_call("left", left, number, left), _call("right", right, number, right)]

    def visit_Assign(self, node: ast.Assign) -> ast.Assign:
        targets = tuple(name for target in node.targets for name in target_names(target))
        node.value = self._derived(node.value, targets)
        node.targets = [self.visit(target) for target in node.targets]
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AugAssign:
        node.value, node.target = self._derived(node.value), self.visit(node.target)
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.Subscript:
        name = name_of(node)
        self.generic_visit(node)
        if isinstance(node.ctx, ast.Store) and name and not isinstance(node.slice, ast.Constant):
            node.value = _call("fill", node.value, name, node.value)
        return node

    def visit_Return(self, node: ast.Return) -> ast.Return:
        node.value = node.value and self._derived(node.value)
        return node

    def visit_Expr(self, node: ast.Expr) -> ast.Expr:
        if isinstance(node.value, ast.Call) and grown_names(node.value):
            node.value.args = [self._derived(argument) for argument in node.value.args]
            return node
        return self.generic_visit(node)

    def _derived(self, node: ast.expr, targets: tuple[str, ...] = ()) -> ast.expr:
        """Mark the result as made up if it is, as NumPy and `math` return plain values."""
        if isinstance(node, ast.Tuple | ast.List):
            node.elts = [self._derived(element) for element in node.elts]
            return node
        if isinstance(node, ast.Dict):
            node.values = [self._derived(value) for value in node.values]
            return node
        paths = () if isinstance(node, (*_NOT_COMPUTED, ast.Starred)) else value_paths(node)
        callee = (isinstance(node, ast.Call) and name_of(node.func)) or ""
        visited: ast.expr = self.visit(node)
        if not paths:
            return visited
        derivation = Derivation(
            tuple(sorted(paths)), targets, callee == "int", callee.endswith("Tensor")
        )
        number = _register(self._program.derivations, derivation)
        return _call("derive", node, number, _hook("counts"), visited)
