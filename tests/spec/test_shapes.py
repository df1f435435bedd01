import pytest

from shapesafe import AnnotationError
from shapesafe.spec.expressions import evaluate, parse_expression
from shapesafe.spec.shapes import MAX_LENGTH, Anonymous, Fixed, Named, Variadic, parse_shape


def test_each_kind_of_axis():
    shape = parse_shape(" rows=4 #b *batch _ _unused  d ")
    assert shape.before == (Fixed(4), Named("b", broadcast=True))
    assert shape.variadic == Variadic("batch")
    assert shape.after == (Anonymous(), Anonymous(), Named("d"))
    assert [index for index, _ in shape.positions] == [0, 1, -3, -2, -1]


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("b, d", "Remove the commas"),
        ("b#", "'#b'"),
        ("...b", "'\\*name'"),
        ("*a *b", "only one"),
        ("*4", "only before a name"),
        ("##b", "twice"),
        ("#_", "Remove the '#'"),
        ("?b", "PyTree"),
        ("d + 1", "without them"),
        ("__import__('os').getpid()", "twice"),
        ("open('f')", "cannot hold"),
        ("{self.__class__}", "cannot hold"),
        ("{self.run()}", "cannot hold"),
        ("a.b", "cannot hold"),
        ("a " * MAX_LENGTH, "the limit is"),
        ("-" * 40 + "a", "nested more than"),
        ("(" * 400 + "a" + ")" * 400, "not a name"),
    ],
    ids=lambda text: text[:20],
)
def test_a_malformed_shape_names_its_fix(text, fix):
    with pytest.raises(AnnotationError, match=fix):
        parse_shape(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [("a+b*2", 13), ("(a+b)//3", 2), ("min(a,b)**2", 9), ("-a%b", 2), ("{len(xs)}*{xs[-1]}", 14)],
)
def test_expressions(text, value):
    assert evaluate(parse_expression(text), {"a": 3, "b": 5}, {"xs": [1, 7]}) == value


def test_a_huge_power_is_refused_at_once():
    with pytest.raises(OverflowError):
        evaluate(parse_expression("9**9**9**9"), {}, {})
