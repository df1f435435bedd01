"""Random small models. Each statement is tried on real torch as it is written."""

import random
from dataclasses import dataclass, field

import torch

from tests.static.soundness import templates
from tests.static.soundness.programs import FAMILIES, FAULT, HEADER, Program, make_inputs

MAX_ELEMENTS = 20_000


@dataclass
class Scope:
    """Where statements are being written."""

    tensors: list[str]
    layers: list[str] | None
    """The body of the `__init__` of `self`; None in a plain function."""
    has_flag: bool = False
    depth: int = 0

    def inner(self, *more):
        return Scope([*self.tensors, *more], self.layers, self.has_flag, self.depth + 1)


@dataclass
class Writer:
    rng: random.Random
    worlds: list[dict]
    """The variables so far, once for each of the family's trial sizes."""
    faults_left: int
    definitions: list[str] = field(default_factory=list)
    names: int = 0

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def attempt(self, *lines):
        """Run the lines at each trial size, and say at how many they worked."""
        code = compile("\n".join(lines).replace("nonlocal ", "global "), "<trial>", "exec")
        worked = 0
        for world in self.worlds:
            try:
                exec(code, world)
                worked += 1
            except Exception:
                pass
        return worked

    def usable(self, name):
        values = [world.get(name) for world in self.worlds]
        return all(
            isinstance(v, torch.Tensor) and 0 < v.numel() < MAX_ELEMENTS and v.dim() <= 5
            for v in values
        )

    def known_size(self, name, axis):
        """A size as `__init__` could spell it."""
        if any(world[name].dim() <= max(axis, 0) for world in self.worlds):
            return "2"
        sizes = [(world[name].shape[axis], world["d"]) for world in self.worlds]
        for text, times in (("d", 1), ("2 * d", 2), ("3 * d", 3)):
            if all(size == times * d for size, d in sizes):
                return text
        return str(sizes[0][0])

    def holes(self, scope, a=None):
        rng = self.rng
        a = a or rng.choice(scope.tensors[-3:] if rng.random() < 0.7 else scope.tensors)
        rank = max(self.worlds[0][a].dim(), 1)
        return {
            "a": a,
            "b": rng.choice(scope.tensors),
            "i": rng.randrange(-rank, rank),
            "j": rng.randrange(-rank, rank),
            "k": rng.choice([2, 2, 3, 4]),
            "last": self.known_size(a, -1),
            "channels": self.known_size(a, 1),
            "out": rng.choice(["4", "6", "d", "2 * d"]),
        }

    def candidate(self, scope, a=None):
        """An expression, and the line of `__init__` that it needs, if any."""
        holes = self.holes(scope, a)
        if scope.layers is None or self.rng.random() < 0.7:
            return self.rng.choice(templates.EXPRESSIONS).format(**holes), []
        if self.rng.random() < 0.1:
            holes |= {key: f"{holes[key]} + 1" for key in ("last", "channels")}
        made, used = self.rng.choice(templates.LAYERS)
        layer = f"self.{self.name('layer')}"
        return used.format(layer=layer, **holes), [f"{layer} = {made.format(**holes)}"]

    def assignment(self, scope, like=None):
        """One new tensor. With `like`, it is made from that one and has its shape and dtype."""
        for _ in range(40):
            name, (expression, setup) = self.name("v"), self.candidate(scope, like)
            worked = self.attempt(*setup, f"{name} = {expression}")
            if worked < len(self.worlds) or not self.usable(name):
                continue
            if like is None or all(_alike(world[name], world[like]) for world in self.worlds):
                break
        else:
            name, expression, setup = self.name("v"), f"{like or scope.tensors[-1]}.clone()", []
            self.attempt(f"{name} = {expression}")
        if setup:
            scope.layers += setup
        scope.tensors.append(name)
        return [f"{name} = {expression}; reveal_type({name})"]

    def fault(self, scope):
        """A line that fails at all the trial sizes, or only at some."""
        wanted = self.rng.choice([0, 0, 1])
        for _ in range(40):
            name, (expression, setup) = self.name("v"), self.candidate(scope)
            if self.attempt(*setup, f"{name} = {expression}") == wanted:
                self.faults_left -= 1
                if setup:
                    scope.layers += setup
                return [f"{name} = {expression}; reveal_type({name}){FAULT}"]
        return self.assignment(scope)

    def block(self, scope, count):
        return [line for _ in range(count) for line in self.statement(scope)]

    def statement(self, scope):
        if self.faults_left and self.rng.random() < 0.15:
            return self.fault(scope)
        if scope.depth >= 2 or self.rng.random() < 0.65:
            return self.assignment(scope)
        kinds = [self.branch, self.branch, self.loop, self.collect, self.helper, self.helper]
        kinds += [self.snippet] * 5 + [self.mutation] * 2
        return self.rng.choice([*kinds, self.guard, self.in_place, self.rescue])(scope)

    def finish(self, scope, name, lines):
        """Keep a compound statement that sets `name`, if it works but for its planted faults."""
        if self.attempt(*_without_faults(lines)) < len(self.worlds) or not self.usable(name):
            return self.assignment(scope)
        scope.tensors.append(name)
        return [*lines, f"reveal_type({name})"]

    def arm(self, scope, name, like):
        inner = scope.inner()
        lines = self.block(inner, self.rng.randrange(2)) + self.assignment(inner, like)
        return _indented([*lines, f"{name} = {inner.tensors[-1]}"])

    def branch(self, scope):
        holes, name = self.holes(scope), self.name("v")
        test = self.condition(scope)
        like = self.rng.choice([holes["a"], holes["a"], None])
        arms = [self.arm(scope, name, like) for _ in range(2)]
        return self.finish(scope, name, [f"if {test}:", *arms[0], "else:", *arms[1]])

    def rescue(self, scope):
        name, (risky, setup) = self.name("v"), self.candidate(scope)
        lines = ["try:", f"    {name} = {risky}", "except Exception:"]
        if setup:
            return self.assignment(scope)
        return self.finish(scope, name, [*lines, *self.arm(scope, name, None)])

    def loop(self, scope):
        holes, name = self.holes(scope), self.name("v")
        start = f"{name} = {holes['a']}"
        self.attempt(start)
        header = self.rng.choice(templates.LOOPS).format(**holes)
        # A body that changes the shape is repeated only a few times.
        like = (
            name if "range" not in header or "shape" in header or self.rng.random() < 0.5 else None
        )
        body = self.arm(Scope([name], scope.layers, scope.has_flag, 1), name, like)
        return self.finish(scope, name, [start, header, *body])

    def collect(self, scope):
        holes, name, items, item = self.holes(scope), *map(self.name, ("v", "items", "v"))
        a, step = holes["a"], self.name("t")
        if self.attempt(f"{item} = {a}[:, 0]") < len(self.worlds):
            return self.assignment(scope)
        inner = Scope([item], scope.layers, scope.has_flag, 2)
        body = [f"{item} = {a}[:, {step}]", *self.assignment(inner)]
        body.append(f"{items}.append({inner.tensors[-1]})")
        count = self.rng.choice([f"{a}.size(1)", "1", "2"])
        join = self.rng.choice(["stack", "cat"])
        lines = [f"{items} = []", f"for {step} in range({count}):", *_indented(body)]
        return self.finish(
            scope, name, [*lines, f"{name} = torch.{join}({items}, {self.rng.choice([0, -1])})"]
        )

    def mutation(self, scope):
        return self.snippet(scope, templates.MUTATIONS, ".detach().clone()")

    def snippet(self, scope, choices=templates.SNIPPETS, copying=""):
        holes, name = self.holes(scope), self.name("v")
        start = f"{name} = {holes['a']}{copying}"
        self.attempt(start)
        inner = Scope([name], scope.layers, scope.has_flag, 2)
        (line,) = self.assignment(inner, self.rng.choice([name, None]))
        text = self.rng.choice(choices).format(
            v=name,
            step=line.partition(" = ")[2].partition(";")[0],
            test=self.condition(scope),
            t=self.name("t"),
            u=self.name("u"),
            **holes,
        )
        return self.finish(scope, name, [start, *text.splitlines()])

    def condition(self, scope):
        modes = templates.MODES if scope.has_flag else []
        return self.rng.choice([*templates.CONDITIONS, *modes]).format(**self.holes(scope))

    def in_place(self, scope):
        holes, name, alias = self.holes(scope), self.name("v"), self.name("v")
        change = self.rng.choice(templates.IN_PLACE).format(copy=alias, **holes)
        lines = [f"{name} = {holes['a']}.detach().clone()", f"{alias} = {name}", change]
        return self.finish(scope, name, lines)

    def guard(self, scope):
        line = self.rng.choice(templates.GUARDS).format(**self.holes(scope))
        return [line] if self.attempt(line) else self.assignment(scope)

    def helper(self, scope):
        """A call of a new function or submodule with no annotations."""
        holes, name, first, second = self.holes(scope), *map(self.name, "vpp")
        self.attempt(f"{first} = {holes['a']}", f"{second} = {holes['b']}")
        is_module = scope.layers is not None and self.rng.random() < 0.5
        inner = Scope([second, first], [] if is_module else None, False, scope.depth + 1)
        body = [*self.block(inner, self.rng.randint(1, 3)), f"return {inner.tensors[-1]}"]
        if is_module:
            cls, callee = self.name("Block"), f"self.{self.name('block')}"
            self.definitions.append(_module(cls, "d", inner.layers, f"{first}, {second}", body))
            scope.layers.append(f"{callee} = {cls}(d)")
        else:
            callee = self.name("helper")
            self.definitions.append(
                "\n".join([f"def {callee}({first}, {second}):", *_indented(body)])
            )
        self.attempt(*_without_faults(self.definitions[-1].splitlines()))
        self.attempt(f"{name} = {inner.tensors[-1]}")
        if is_module:
            self.attempt(f"{callee} = {cls}(d)")
        scope.tensors.append(name)
        return [f"{name} = {callee}({holes['a']}, {holes['b']}); reveal_type({name})"]


def _without_faults(lines):
    return [line[: -len(line.lstrip())] + "pass" if FAULT in line else line for line in lines]


def _alike(one, other):
    return one.shape == other.shape and one.dtype == other.dtype


def _indented(lines):
    return [f"    {line}" for line in lines]


def _module(name, width, layers, parameters, body):
    init = [f"def __init__(self, {width}):", *_indented(["super().__init__()", *layers])]
    forward = [f"def forward(self, {parameters}):", *_indented(body)]
    return "\n".join([f"class {name}(nn.Module):", *_indented([*init, "", *forward])])


def generate(seed):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    family = rng.choice(FAMILIES)
    worlds = []
    for index, sizes in enumerate(family.trials):
        world = {"d": sizes["d"], "flag": bool(index), "self": torch.nn.Module().train(not index)}
        exec(HEADER, world)
        worlds.append(world | make_inputs(family, sizes) | {"reveal_type": lambda value: value})
    writer = Writer(rng, worlds, faults_left=rng.choice([0, 1]))
    scope = Scope(["ids", "x"], [], has_flag=True)
    body = [*writer.block(scope, rng.randint(4, 9)), f"return {scope.tensors[-1]}"]
    parameters = f'x: Float[Tensor, "{family.x}"], ids: Int64[Tensor, "{family.ids}"], flag: bool'
    model = _module("Model", "d: Dim", scope.layers, parameters, body)
    return Program(seed, family, "\n\n\n".join([HEADER, *writer.definitions, model]) + "\n")
