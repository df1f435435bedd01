"""A set is a list of distinct exact values. With any other member, its size is unknown."""

from shapesafe.static.language.kinds import is_exact
from shapesafe.static.machine.interface import AbstractMachine
from shapesafe.static.objects.heap import Items, ListValue
from shapesafe.static.state.join import elements, summarise


def distinct(m: AbstractMachine, items: Items) -> Items:
    if isinstance(items, tuple) and (len(items) < 2 or all(map(is_exact, items))):
        members = list(dict.fromkeys(items) if len(items) > 1 else items)
        numbers = [member for member in members if isinstance(member, int)]
        # Python's order for ints is that of their hashes, so it can be had by asking.
        return tuple(set(numbers) if len(numbers) == len(members) else members)
    return summarise(m, elements(items))


def new_set(m: AbstractMachine, items: Items) -> ListValue:
    return m.new_list(distinct(m, items), "set")
