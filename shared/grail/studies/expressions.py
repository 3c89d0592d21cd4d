"""Conditions and payoffs in a study file, such as `age >= 18 and smokes == 'Yes'`.

simpleeval evaluates them, with only the operators and functions given here. There are no loops, attributes or
large integers, so the work is in proportion to an expression's length.
"""

import ast
import math
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Annotated, Any

import pydantic
import simpleeval

from grail.core import limits
from grail.core.errors import InputError
from grail.core.settings import as_text
from grail.core.text import column_name, first_few, fold


@dataclass(frozen=True)
class Answer:
    """An answer that equals both its text and its number, as a point on a labelled scale does."""

    text: str
    number: float | None = None
    shown: str | None = None  # the text with its placeholders filled
    labels: Collection[str] = field(default=(), compare=False)  # of all its question's options


Value = None | bool | float | str | Answer | Sequence["Value"]  # None: not answered, or not set


def words(value: Value) -> str:
    """The value as it is piped into a text."""
    match value:
        case None:
            return ""
        case Answer():
            return value.text if value.shown is None else value.shown
        case bool():
            return "yes" if value else "no"
        case str():
            return value
        case float() | int():
            return f"{value:z.12g}"
    return ", ".join(map(words, value))


def number(value: Value) -> float | None:
    """The number that a value stands for, if there is one."""
    if isinstance(value, Answer):
        return number(value.text) if value.number is None else value.number
    try:
        found = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return None
    return found if math.isfinite(found) else None


def is_true(value: Value) -> bool:
    return bool(value)


def _quantity(value: Value) -> float | None:
    """A blank, or an answer such as "Do not know", has no number. Any other text is a fault in the study."""
    found = number(value)
    if found is None and value not in (None, "") and not isinstance(value, Answer):
        raise ValueError(f"'{words(value)[:60]}' is not a number")
    return found


def _text(value: Value) -> str:
    return fold(value.text if isinstance(value, Answer) else words(value))


def _is_list(value: Value) -> bool:
    return isinstance(value, list | tuple)


def _equal(one: Any, other: Any) -> bool:
    if _is_list(one) and _is_list(other):
        return len(one) == len(other) and all(map(_equal, one, other))
    for answer, given in ((one, other), (other, one)):  # the label "1" may have the code 2
        is_literal = isinstance(given, str | float)
        if isinstance(answer, Answer) and is_literal and _text(given) in map(fold, answer.labels):
            return _text(answer) == _text(given)
    return _text(one) == _text(other) or (number(one) is not None and number(one) == number(other))


def _within(part: Value, whole: Any) -> bool:
    if _is_list(whole):
        return any(_equal(part, one) for one in whole)
    return part is not None and whole is not None and _text(part) in _text(whole)


def _arithmetic(function: Callable[..., Any], blank: Value = None) -> Callable[..., Value]:
    def on_numbers(*values: Value) -> Value:
        numbers = [_quantity(value) for value in values]
        if None in numbers:
            return blank
        if not math.isfinite(result := function(*numbers)):
            raise ValueError("the result is too large")
        return result if isinstance(result, bool) else float(result)

    return on_numbers


def _of_many(function: Callable[[list[float]], float], blank: Value = None) -> Callable[..., Value]:
    """A function of the numbers among its arguments and their lists. Blanks are left out."""

    def on_numbers(*values: Any) -> Value:
        flat = [one for value in values for one in (value if _is_list(value) else [value])]
        numbers = [one for one in map(_quantity, flat) if one is not None]
        return function(numbers) if numbers else blank

    return on_numbers


def _rounded(value: float, digits: float = 0) -> float:
    """Halves go away from zero, as in a spreadsheet."""
    scale = 10.0 ** int(digits)
    return math.copysign(math.floor(abs(value) * scale + 0.5), value) / scale


OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: _arithmetic(operator.add),
    ast.Sub: _arithmetic(operator.sub),
    ast.Mult: _arithmetic(operator.mul),
    ast.Div: _arithmetic(operator.truediv),
    ast.FloorDiv: _arithmetic(operator.floordiv),
    ast.Mod: _arithmetic(operator.mod),
    ast.Pow: _arithmetic(math.pow),
    ast.USub: _arithmetic(operator.neg),
    ast.UAdd: _arithmetic(operator.pos),
    ast.Lt: _arithmetic(operator.lt, False),
    ast.LtE: _arithmetic(operator.le, False),
    ast.Gt: _arithmetic(operator.gt, False),
    ast.GtE: _arithmetic(operator.ge, False),
    ast.Eq: _equal,
    ast.NotEq: lambda one, other: not _equal(one, other),
    ast.In: _within,
    ast.NotIn: lambda part, whole: not _within(part, whole),
    ast.Not: operator.not_,
}
# Each function, and the fewest and the most arguments that it takes.
FUNCTIONS: dict[str, tuple[Callable[..., Value], int, float]] = {
    "answered": (lambda value: value is not None, 1, 1),
    "count": (lambda value: float(len(value) if _is_list(value) else value is not None), 1, 1),
    "number": (number, 1, 1),
    "abs": (_arithmetic(abs), 1, 1),
    "round": (_arithmetic(_rounded), 1, 2),
    "min": (_of_many(min), 1, math.inf),
    "max": (_of_many(max), 1, math.inf),
    "sum": (_of_many(math.fsum, 0.0), 1, math.inf),
    "mean": (_of_many(lambda numbers: math.fsum(numbers) / len(numbers)), 1, math.inf),
}
NODES = (ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.List, ast.Tuple, ast.And, ast.Or)
ORDERINGS = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
TRUTHS = {"true": True, "false": False}


class _Checker(ast.NodeTransformer):
    """Refuses all but the allowed syntax, and spells each name as the study does."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self._depth = 0

    def generic_visit(self, node: ast.AST) -> ast.AST:
        if not isinstance(node, (*NODES, *OPERATORS, ast.Load)):
            raise ValueError("it may hold only names, numbers, texts, lists, comparisons and arithmetic")
        return self._inside(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if not isinstance(node.value, str | int | float):
            raise ValueError("to tell whether there is an answer, write answered(name)")
        return node if isinstance(node.value, str | bool) else ast.Constant(float(node.value))

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(TRUTHS[node.id]) if node.id in TRUTHS else self._named(node.id)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """A name with dots, such as `frame.price`."""
        first, parts = node.value, [node.attr]
        while isinstance(first, ast.Attribute):
            parts.insert(0, first.attr)
            first = first.value
        if not isinstance(first, ast.Name):
            return self.generic_visit(node)
        return self._named(".".join([first.id, *parts]))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        called = node.func.id.lower() if isinstance(node.func, ast.Name) else ""
        if called == "value" and len(node.args) == 1 and isinstance(node.args[0], ast.Constant):
            return self._named(str(node.args[0].value))
        if called not in FUNCTIONS or node.keywords:
            raise ValueError(f"the functions are {', '.join(FUNCTIONS)} and value('a name')")
        if not FUNCTIONS[called][1] <= len(node.args) <= FUNCTIONS[called][2]:
            raise ValueError(f"{called} does not take {len(node.args)} arguments")
        arguments = self._inside(ast.List(node.args)).elts
        return ast.Call(ast.Name(called), arguments, [])

    def _inside(self, node: Any) -> Any:
        self._depth += 1
        if self._depth > limits.MOST_EXPRESSION_DEPTH:
            raise ValueError(f"it is more than {limits.MOST_EXPRESSION_DEPTH} deep")
        node = super().generic_visit(node)
        self._depth -= 1
        return node

    def _named(self, typed: str) -> ast.Name:
        self.names.add(column_name(typed))
        return ast.Name(column_name(typed))


@lru_cache(4096)
def _parsed(expression: str) -> tuple[ast.expr, frozenset[str]]:
    if len(expression) > limits.MOST_EXPRESSION_CHARACTERS:
        raise ValueError(f"an expression has more than {limits.MOST_EXPRESSION_CHARACTERS:,} characters.")
    checker, quoted = _Checker(), f'"{expression[:100]}"'
    try:
        tree = checker.visit(ast.parse(f"({expression}\n)", mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(
            f"{quoted} cannot be read. Compare with ==, !=, < and >, join with and, or and not, and put "
            "texts in straight quotes, as in: age >= 18 and smokes == 'Yes'."
        ) from error
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{quoted} is not allowed: {error}.") from error
    return tree, frozenset(checker.names)


def names_in(expression: str) -> frozenset[str]:
    return _parsed(expression)[1]


def evaluate(expression: str, values: Mapping[str, Value]) -> Value:
    """A name that `values` lacks is blank. Arithmetic on a blank gives a blank, and `<` or `>` is false."""
    functions = {name: entry[0] for name, entry in FUNCTIONS.items()}
    evaluator = simpleeval.EvalWithCompoundTypes(OPERATORS, functions, lambda node: values.get(node.id))
    try:
        return evaluator.eval(expression, _parsed(expression)[0])
    except (ArithmeticError, ValueError, simpleeval.InvalidExpression) as error:
        raise InputError(f'"{expression[:100]}" could not be worked out: {error}. Mend the study.') from error


def check_literals(expression: str, possible: Mapping[str, Collection[str]]) -> None:
    """Refuses a comparison with a text that a name never holds, which would be false for everyone."""
    for name, text in _compared_texts(_parsed(expression)[0]):
        known = possible.get(name)
        if known and text and number(text) is None and fold(text) not in map(fold, known):
            raise ValueError(f"'{name}' is never '{text[:60]}'. It is one of: {first_few(map(repr, known))}.")


def used_as_numbers(expression: str) -> set[str]:
    """The names that stand right beside a sign of arithmetic, or beside `<` or `>`."""
    sides: list[ast.expr] = []
    for node in ast.walk(_parsed(expression)[0]):
        if isinstance(node, ast.BinOp):
            sides += [node.left, node.right]
        elif isinstance(node, ast.Compare) and all(isinstance(one, ORDERINGS) for one in node.ops):
            sides += [node.left, *node.comparators]
    return {one.id for one in sides if isinstance(one, ast.Name)}


def _compared_texts(tree: ast.expr) -> Iterator[tuple[str, str]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            for one, other in ((node.left, node.comparators[0]), (node.comparators[0], node.left)):
                for each in other.elts if isinstance(other, ast.List | ast.Tuple) else [other]:
                    if isinstance(one, ast.Name) and isinstance(text := getattr(each, "value", None), str):
                        yield one.id, text


def _readable(expression: str) -> str:
    _parsed(expression)
    return expression


Expression = Annotated[
    str,
    pydantic.StringConstraints(strip_whitespace=True, min_length=1),
    pydantic.BeforeValidator(as_text),
    pydantic.AfterValidator(_readable),
]
