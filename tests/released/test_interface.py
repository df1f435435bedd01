"""A program that was written against the release keeps working."""

import json
import pkgutil
from pathlib import Path

import pytest

import shapesafe as ss
from tests.released.interface import describe, parameters

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_text("utf-8"))


@pytest.fixture(scope="module")
def present():
    return describe()


def takes_every_old_call(old, new):
    def positional(rows):
        return [row for row in rows if "POSITIONAL" in row[1]]

    added = [row for row in new if row not in old]
    return (
        positional(new)[: len(positional(old))] == positional(old)
        and all(row in new for row in old)
        and all(len(row) == 3 or row[1].startswith("VAR_") for row in added)
    )


@pytest.mark.parametrize("section", sorted(RELEASED.keys() - {"homes"}))
def test_nothing_is_gone(present, section):
    assert [item for item in RELEASED[section] if item not in present[section]] == []


def test_each_name_can_be_imported_from_where_it_was_defined():
    for home in RELEASED["homes"]:
        assert pkgutil.resolve_name(home) is getattr(ss, home.partition(":")[2])


def test_every_signature_takes_the_calls_that_it_took(present):
    signatures = {name: old for name, old in RELEASED["names"].items() if old is not None}
    assert len(signatures) > 100
    new = present["names"]
    assert [n for n, old in signatures.items() if not takes_every_old_call(old, new[n] or [])] == []


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        (lambda a, b=1, c=2, *, d=3: None, True),
        (lambda a, c=2, b=1: None, False),
        (lambda a, b=2: None, False),
        (lambda x, b=1: None, False),
        (lambda a, b=1, *, c: None, False),
    ],
)
def test_what_counts_as_a_break(new, is_compatible):
    assert takes_every_old_call(parameters(lambda a, b=1: None), parameters(new)) == is_compatible
