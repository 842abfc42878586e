"""The expressions a formula may hold. They are interpreted here; none reaches `eval`."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from sojourn.errors import ModelError

OFFSET, SMOOTH, RANDOM = "offset", "s", "random effect"

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: lambda a: 1.0 * (a == 0),
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_ONE_ARGUMENT: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["I", "as.numeric", OFFSET], np.positive),
    "ceiling": np.ceil,
    **{
        name: getattr(np, name)
        for name in ["log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "floor"]
    },
}
_SEVERAL_ARGUMENTS = {"min": np.minimum, "max": np.maximum, "pmin": np.minimum, "pmax": np.maximum}
FACTORS = ("factor", "C", "as.factor", "relevel")
# Functions that learn from the data, with their options in positional order.
LEARNED = {
    "bs": ("df", "knots", "degree", "lower_bound", "upper_bound"),
    "cr": ("df", "knots", "lower_bound", "upper_bound"),
    "ns": ("df", "knots", "lower_bound", "upper_bound"),
    "cc": ("df", "knots", "lower_bound", "upper_bound"),
    "poly": ("degree", "raw"),
    "center": (),
    "scale": (),
    SMOOTH: ("k", "knots", "by"),
}
_OPTIONS = LEARNED | dict.fromkeys(FACTORS, ("ref", "levels"))
_DEEPEST = 50

QUOTED = r"""`[^`]*`|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
NAME = r"(?<![\w.])[^\W\d][\w.]*"
# R's operators. As `and` and `or`, & and | bind more loosely than a comparison, as they do in R.
_IN_PYTHON = {
    "^": "**",
    "%%": "%",
    "%/%": "//",
    "%in%": " in ",
    "&": " and ",
    "|": " or ",
    "!": " not ",
    "TRUE": "True",
    "FALSE": "False",
}
_TOKEN = re.compile(rf"{QUOTED}|{NAME}|%in%|%/%|%%|!=|[\^&|!]")


@dataclass(frozen=True)
class Expression:
    """Arithmetic on columns, which `function` may turn into a factor or a basis."""

    text: str
    body: ast.expr
    columns: tuple[str, ...]
    function: str | None
    options: dict[str, Any]

    @property
    def column(self) -> str | None:
        """The column's name, if the body is nothing more."""
        return self.body.id if isinstance(self.body, ast.Name) else None

    @property
    def curve(self) -> str:
        """The name of a smooth, which leaves out its options."""
        return f"{SMOOTH}({self.column or ast.unparse(self.body)})"

    @property
    def written(self) -> str:
        """As it would stand in a formula."""
        is_name = self.column == self.text
        return f"`{self.text}`" if is_name and not self.text.isidentifier() else self.text

    def evaluate(
        self, numbers: Callable[[str], np.ndarray], equals: Callable[[str, str], np.ndarray]
    ) -> Any:
        """The body's value, given a column's numbers and its comparison with a label."""

        def value(node: ast.expr) -> Any:
            match node:
                case ast.Name(name):
                    return numbers(name)
                case ast.Constant(int() | float() as number):
                    return np.float64(number)
                case ast.UnaryOp(op, operand):
                    return _OPERATORS[type(op)](value(operand))
                case ast.BinOp(left, op, right):
                    return 1.0 * _OPERATORS[type(op)](value(left), value(right))
                case ast.BoolOp(op, operands):
                    combine = np.minimum if isinstance(op, ast.And) else np.maximum
                    return 1.0 * reduce(combine, (value(operand) != 0 for operand in operands))
                case ast.Compare(ast.Name(name), [op], [ast.Constant(str(text))]):
                    return 1.0 * (equals(name, text) == isinstance(op, ast.Eq))
                case ast.Compare(left, [op], [right]):
                    a, b = value(left), value(right)
                    return np.where(np.isnan(a + b), np.nan, _COMPARISONS[type(op)](a, b))
                case ast.Call(ast.Name("ifelse"), [test, yes, no]):
                    return np.where(value(test) != 0, value(yes), value(no))
                case ast.Call(ast.Name(name), [argument]):
                    return _ONE_ARGUMENT[name](value(argument))
                case ast.Call(ast.Name(name), arguments):
                    return reduce(_SEVERAL_ARGUMENTS[name], map(value, arguments))
            raise _refusal(self.text)

        with np.errstate(all="ignore"):
            return value(self.body)


@lru_cache(maxsize=4096)
def expression(text: str, is_code: bool) -> Expression:
    """Check and parse one factor of a term: a column's name, or code if `is_code`."""
    if not is_code:
        return Expression(text, ast.Name(text), (text,), None, {})
    if group := re.fullmatch(r"\(1\|(.+)\)", text):
        return Expression(text, ast.Name(group[1]), (group[1],), RANDOM, {})
    try:
        body = _Rewritten().visit(_tree(text, _IN_PYTHON))
        function, options = None, {}
        match body:
            case ast.Call(ast.Name(name), [first, *rest], keywords) if name in _OPTIONS:
                function, body, options = name, first, _options(name, rest, keywords)
        match body:  # as in relevel(factor(x), ref=...)
            case ast.Call(ast.Name(name), [first, *rest], keywords) if {name, function} <= {
                *FACTORS
            }:
                body, options = first, _options(name, rest, keywords) | options
        groups = [options["by"]] if "by" in options else []
        columns = tuple(dict.fromkeys([*_checked_columns(body, text, 0), *groups]))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError, OverflowError):
        raise _refusal(text) from None
    if not columns:
        raise ModelError(f"The formula's term {text!r} names no column.")
    return Expression(text, body, columns, function, options)


def _tree(text: str, operators: Mapping[str, str]) -> ast.expr:
    """Python would misread a name with a dot or in backticks, so each is put in after parsing."""
    names: dict[str, str] = {}

    def translated(token: re.Match[str]) -> str:
        word = token[0]
        if word[0] != "`" and not (
            re.fullmatch(NAME, word) and ("." in word or not word.isascii())
        ):
            return operators.get(word, word)
        names[alias := f"_{len(names)}_quoted"] = word
        return alias

    tree = ast.parse(_TOKEN.sub(translated, text).strip(), mode="eval").body
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            node.id = names.get(node.id, node.id)
        elif isinstance(node, ast.keyword):
            node.arg = names.get(str(node.arg), node.arg)
    return tree


def evenly_spaced(code: str) -> str:
    """A term's name: the code with Python's spacing, or as typed if it is only R."""
    try:
        return code if "^" in code or "%%" in code else ast.unparse(_tree(code, {}))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return code


class _Rewritten(ast.NodeTransformer):
    """Puts other spellings in the few forms that are interpreted."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Name(node.id.strip("`"))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Call(ast.Name("c"), items, []):
                return ast.List(items)
            case ast.Call(ast.Name("log"), [x, base], []) | ast.Call(
                ast.Name("log"), [x], [ast.keyword("base", base)]
            ):
                logs = (ast.Call(ast.Name("log"), [each], []) for each in (x, base))
                return ast.BinOp(next(logs), ast.Div(), next(logs))
            case ast.Call(ast.Name(name) as function, arguments):
                function.id = name.removeprefix("np.")
                if function.id in ("sin", "cos"):
                    node.args = [_WithPi().visit(argument) for argument in arguments]
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Compare(left, [ast.In()], [ast.List(items)]):
                return ast.BoolOp(ast.Or(), [ast.Compare(left, [ast.Eq()], [x]) for x in items])
        return node


class _WithPi(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(np.pi) if node.id == "pi" else node


def _options(function: str, rest: list[ast.expr], keywords: list[ast.keyword]) -> dict[str, Any]:
    allowed = _OPTIONS[function]
    nodes = dict(zip(allowed, rest, strict=False)) | {str(k.arg): k.value for k in keywords}
    if isinstance(by := nodes.get("by"), ast.Name):
        nodes["by"] = ast.Constant(by.id)
    given = {
        name: {"T": True, "F": False}[node.id]
        if isinstance(node, ast.Name) and node.id in ("T", "F")
        else ast.literal_eval(node)
        for name, node in nodes.items()
    }
    if function in ("cr", "cc"):
        given.pop("constraints", None)  # they are always centred
    if "Boundary.knots" in given:
        given["lower_bound"], given["upper_bound"] = np.sort(given.pop("Boundary.knots")).tolist()
    if isinstance(given.get("ref"), list):  # R's second argument
        given["levels"] = given.pop("ref")
    if given.get("knots", ()) is None:
        del given["knots"]
    if "knots" in given:
        knots = list(map(float, np.atleast_1d(given["knots"])))
        given["knots"] = knots if function == SMOOTH else sorted(knots)
    if len(rest) > len(allowed) or not set(given) <= set(allowed):
        raise ModelError(f"{function}() takes a column and these options: {', '.join(allowed)}.")
    return given


def _checked_columns(node: ast.expr, text: str, depth: int) -> list[str]:
    children: list[ast.expr]
    match node:
        case ast.Name(name) | ast.Compare(
            ast.Name(name), [ast.Eq() | ast.NotEq()], [ast.Constant(str())]
        ):
            return [name]
        case ast.Constant(int() | float() as number) if np.isfinite(float(number)):
            return []
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            children = [operand]
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            children = [left, right]
        case ast.BoolOp(_, operands):
            children = operands
        case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
            children = [left, right]
        case ast.Call(ast.Name("ifelse"), [_, _, _] as arguments, []):
            children = list(arguments)
        case ast.Call(ast.Name(name), [argument], []) if name in _ONE_ARGUMENT and not (
            name == OFFSET and depth
        ):
            children = [argument]
        case ast.Call(ast.Name(name), [_, _, *_] as arguments, []) if name in _SEVERAL_ARGUMENTS:
            children = list(arguments)
        case _:
            raise _refusal(text)
    if depth > _DEEPEST:
        raise ModelError(f"An expression in a formula may be nested {_DEEPEST} deep at most.")
    return [name for child in children for name in _checked_columns(child, text, depth + 1)]


def _refusal(text: str) -> ModelError:
    return ModelError(
        f"A formula cannot hold {text[:80]!r}. It may use columns, numbers, arithmetic, "
        f"comparisons, the functions {', '.join([*_ONE_ARGUMENT, *_SEVERAL_ARGUMENTS, 'ifelse'])} "
        f"and, outermost, {', '.join(_OPTIONS)}. Put a column name with spaces or signs in "
        "`backticks`."
    )
