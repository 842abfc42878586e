"""The expressions a formula may hold. They are interpreted here; none reaches `eval`."""

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from sojourn.errors import ModelError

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
    ast.BitAnd: lambda a, b: np.minimum(a != 0, b != 0),
    ast.BitOr: lambda a, b: np.maximum(a != 0, b != 0),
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
    "I": np.positive,
    **{
        name: getattr(np, name)
        for name in ["log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "floor"]
    },
}
_SEVERAL_ARGUMENTS = {"min": np.minimum, "max": np.maximum}
FACTORS = ("factor", "C")
# Functions that learn from the data, with their options in positional order.
LEARNED = {
    "bs": ("df", "knots", "degree", "lower_bound", "upper_bound"),
    "cr": ("df", "knots", "lower_bound", "upper_bound"),
    "cc": ("df", "knots", "lower_bound", "upper_bound"),
    "poly": ("degree", "raw"),
    "center": (),
    "scale": (),
}
_OPTIONS = LEARNED | dict.fromkeys(FACTORS, ("ref", "levels"))
_DEEPEST = 50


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
                case ast.Compare(ast.Name(name), [op], [ast.Constant(str(text))]):
                    return 1.0 * (equals(name, text) == isinstance(op, ast.Eq))
                case ast.Compare(left, [op], [right]):
                    a, b = value(left), value(right)
                    return np.where(np.isnan(a + b), np.nan, _COMPARISONS[type(op)](a, b))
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
    names = {f"_{i}_quoted": name for i, name in enumerate(re.findall("`([^`]*)`", text))}
    aliases = iter(names)
    try:
        body = ast.parse(re.sub("`[^`]*`", lambda _: next(aliases), text).strip(), mode="eval").body
        for node in ast.walk(body):
            if isinstance(node, ast.Name):
                node.id = names.get(node.id, node.id)
            elif isinstance(node, ast.Call) and ast.unparse(node.func).startswith("np."):
                node.func = ast.Name(ast.unparse(node.func).removeprefix("np."))
        function, options = None, {}
        match body:
            case ast.Call(ast.Name(name), [first, *rest], keywords) if name in _OPTIONS:
                function, body, options = name, first, _options(name, rest, keywords)
        columns = tuple(dict.fromkeys(_checked_columns(body, text, 0)))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError, OverflowError):
        raise _refusal(text) from None
    if not columns:
        raise ModelError(f"The formula's term {text!r} names no column.")
    return Expression(text, body, columns, function, options)


def _options(function: str, rest: list[ast.expr], keywords: list[ast.keyword]) -> dict[str, Any]:
    allowed = _OPTIONS[function]
    given = dict(zip(allowed, rest, strict=False)) | {str(k.arg): k.value for k in keywords}
    if function in ("cr", "cc"):
        given.pop("constraints", None)  # they are always centred
    if len(rest) > len(allowed) or not set(given) <= set(allowed):
        raise ModelError(f"{function}() takes a column and these options: {', '.join(allowed)}.")
    return {name: ast.literal_eval(node) for name, node in given.items()}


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
        case ast.Compare(left, _, others) if any(map(_is_logical, (left, *others))):
            # Python would take a == 1 | b as a == (1 | b), where R takes (a == 1) | b.
            raise ModelError(
                f"In {text[:80]!r}, bracket each comparison, as in (a > 1) & (b == 2). To compare "
                "the result of & or |, put it in I()."
            )
        case ast.Compare(left, [op], [right]) if type(op) in _COMPARISONS:
            children = [left, right]
        case ast.Call(ast.Name(name), [argument], []) if name in _ONE_ARGUMENT:
            children = [argument]
        case ast.Call(ast.Name(name), [_, _, *_] as arguments, []) if name in _SEVERAL_ARGUMENTS:
            children = list(arguments)
        case _:
            raise _refusal(text)
    if depth > _DEEPEST:
        raise ModelError(f"An expression in a formula may be nested {_DEEPEST} deep at most.")
    return [name for child in children for name in _checked_columns(child, text, depth + 1)]


def _is_logical(node: ast.expr) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr)


def _refusal(text: str) -> ModelError:
    return ModelError(
        f"A formula cannot hold {text[:80]!r}. It may use columns, numbers, arithmetic, "
        f"comparisons, the functions {', '.join([*_ONE_ARGUMENT, *_SEVERAL_ARGUMENTS])} and, "
        f"outermost, {', '.join(_OPTIONS)}. Put a column name with spaces or signs in `backticks`."
    )
