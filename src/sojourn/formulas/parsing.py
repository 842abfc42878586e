"""Formulas. This is the only module that uses formulaic.

formulaic parses the formula, chooses full-rank codings and builds spline bases. It would run a
term as Python, so it is never given one to evaluate.
"""

import copy
import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from sojourn import limits
from sojourn.errors import ModelError
from sojourn.formulas.expressions import (
    FACTORS,
    NAME,
    OFFSET,
    QUOTED,
    RANDOM,
    SMOOTH,
    Expression,
    evenly_spaced,
    expression,
)

# A product of factors: each is an index into the formula's factors, and whether its first level
# is left out. The intercept is the empty product.
Product = tuple[tuple[int, bool], ...]


@dataclass(frozen=True)
class Formula:
    text: str
    response: str | None
    factors: tuple[Expression, ...]
    terms: tuple[tuple[int, ...], ...]  # indices into `factors`; () is the intercept

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the right-hand side reads."""
        return tuple(dict.fromkeys(name for factor in self.factors for name in factor.columns))


def parse(text: object, *, response: bool = False) -> Formula:
    """Parse `~ terms`, or `outcome ~ terms` where a `response` is expected."""
    if not isinstance(text, str):
        raise ModelError(f"A formula is text such as '~ age + sex', not {text!r}.")
    if len(text) > limits.FORMULA_CHARACTERS:
        raise ModelError(f"A formula may have {limits.FORMULA_CHARACTERS:,} characters at most.")
    formula = _parsed(text.strip())
    if response and formula.response is None:
        raise ModelError(f"Put the outcome before the ~ in {text!r}, as in 'outcome ~ age + sex'.")
    if not response and formula.response is not None:
        raise ModelError(f"This formula takes nothing before the ~. Remove {formula.response!r}.")
    return formula


@lru_cache(maxsize=512)
def _parsed(text: str) -> Formula:
    left, tilde, right = text.partition("~")
    response = (left.strip().strip("`") or None) if tilde else None
    right = (right if tilde else left).strip()
    if right == "1":
        return Formula(text, response, (), ((),))
    import formulaic

    right, calls = _without_calls(right)
    try:
        _check_expansion(formulaic.parser.DefaultFormulaParser().get_ast(right))
        parsed = formulaic.Formula(right)
        if not right or not isinstance(parsed, formulaic.SimpleFormula):
            raise ValueError("it needs one ~ and one list of terms, such as '~ age + sex' or '~ 1'")
    except ModelError:
        raise
    except Exception as error:  # formulaic's parser raises many unrelated types
        reason = str(error).partition("\n")[0].rstrip(".")
        raise ModelError(f"Cannot read the formula {text[:200]!r}: {reason}.") from None
    position: dict[tuple[str, bool], int] = {}
    terms = []
    for term in parsed:
        factors = [(f.expr, f.eval_method.value) for f in term.factors if f.expr != "1"]
        if any(method == "literal" for _, method in factors):
            raise ModelError(f"Put arithmetic inside I(), as in I(2 * x), not {str(term)!r}.")
        keys = [(calls.get(code, code), code in calls or how == "python") for code, how in factors]
        if len(keys) > 1 and any(
            is_code and code.startswith(f"{OFFSET}(") for code, is_code in keys
        ):
            raise ModelError("An offset cannot be part of an interaction.")
        terms.append(tuple(position.setdefault(key, len(position)) for key in keys))
    if not terms:
        raise ModelError(f"The formula {text!r} has no terms. '~ 1' means no covariates.")
    formula = Formula(text, response, tuple(expression(*key) for key in position), tuple(terms))
    _check_penalised(formula)
    return formula


def _check_penalised(formula: Formula) -> None:
    own = [formula.factors[term[0]] for term in formula.terms if len(term) == 1]
    plain = {factor.column for factor in own if factor.function in (None, *FACTORS)}
    for index, factor in enumerate(formula.factors):
        if factor.function not in (SMOOTH, RANDOM):
            continue
        if any(index in term and len(term) > 1 for term in formula.terms):
            raise ModelError(
                f"{factor.text} cannot be part of an interaction. For a curve in each group, write "
                "g + s(x, by=g)."
            )
        if factor.column in plain and factor.column is not None:
            raise ModelError(
                f"{factor.text} already holds {factor.column!r}. Remove one of the two."
            )
        if (by := factor.options.get("by")) is not None and by not in plain:
            raise ModelError(f"Each curve of {factor.text} is centred, so add the term {by}.")


def _without_calls(terms: str) -> tuple[str, dict[str, str]]:
    """The terms with a stand-in for each call, which formulaic would read as Python."""
    calls: dict[str, str] = {}
    pieces, done, depth, begin = [], 0, 0, 0
    random = r"\((?P<varies>[^()|]*)\|\s*(?P<group>`[^`]*`|[^()]*?)\s*\)"
    for token in re.finditer(rf"{QUOTED}|\{{[^}}]*\}}|{NAME} *\(|{random}|[()]|%in%", terms):
        word = token[0]
        if token["group"] is not None and not depth:
            if token["varies"].strip() != "1" or not re.fullmatch(f"`.+`|{NAME}", token["group"]):
                raise ModelError(
                    f"A random effect is an intercept for each level of one column, as in "
                    f"(1 | centre); not {word}."
                )
            code = f"(1|{token['group'].strip('`')})"
            pieces += [terms[done : token.start()], calls.setdefault(code, f"_call_{len(calls)}")]
            done = token.end()
        elif word == "%in%" and not depth:  # in R this is an interaction, with no main effect
            pieces += [terms[done : token.start()], ":"]
            done = token.end()
        elif word.endswith("(") and (depth or word != "("):
            begin, depth = begin if depth else token.start(), depth + 1
        elif word == ")" and depth and not (depth := depth - 1):
            code = evenly_spaced(terms[begin : token.end()])
            pieces += [terms[done:begin], calls.setdefault(code, f"_call_{len(calls)}")]
            done = token.end()
    return "".join(pieces) + terms[done:], {name: code for code, name in calls.items()}


def _check_expansion(root: Any) -> None:
    """Bound the number of terms in formulaic's syntax tree, before it multiplies them out."""
    nodes = [root]
    for node in nodes:  # parents before children, with no recursion: a long sum is a deep tree
        nodes += getattr(node, "args", ())
    sizes: dict[int, int] = {}
    for node in reversed(nodes):
        parts = [sizes[id(child)] for child in getattr(node, "args", ())]
        symbol = node.operator.symbol if parts else ""
        if symbol in ("**", "^"):
            size = _power_size(parts[0], str(node.args[1]))
        else:
            size = math.prod(parts) * (symbol in ("", ":", "*")) + sum(parts) * (symbol != ":")
        if size > limits.FORMULA_TERMS:
            raise ModelError(f"A formula may expand to {limits.FORMULA_TERMS:,} terms at most.")
        sizes[id(node)] = size


def _power_size(terms: int, exponent: str) -> int:
    if terms == 1:
        raise ModelError("In a formula, write a power as I(x ** 2) or poly(x, 2).")
    # formulaic forms every ordered product before it removes the repeats.
    if not re.fullmatch(r"[1-9]", exponent) or terms ** int(exponent) > 10 * limits.FORMULA_TERMS:
        raise ModelError(f"Cannot expand {terms} terms to the power {exponent[:20]}. Use 2 or 3.")
    return sum(math.comb(terms, order + 1) for order in range(int(exponent)))


@lru_cache(maxsize=512)
def codings(
    terms: tuple[tuple[int, ...], ...], categorical: tuple[bool, ...]
) -> tuple[tuple[Product, ...], ...]:
    """For each term, the products that span it without repeating earlier terms."""
    if not any(categorical):
        return tuple((tuple((factor, False) for factor in term),) for term in terms)
    if any(
        2 ** sum(categorical[factor] for factor in term) > limits.FORMULA_TERMS for term in terms
    ):
        raise ModelError("An interaction may hold 10 factors at most.")
    import formulaic

    stand_in = pd.DataFrame(
        {
            f"f{i}": pd.Categorical(["a", "b"]) if c else [0.0, 1.0]
            for i, c in enumerate(categorical)
        }
    )
    plain = [":".join(f"f{factor}" for factor in term) or "1" for term in terms]
    spec: Any = formulaic.Formula(plain, _ordering="none").get_model_matrix(stand_in).model_spec
    return tuple(
        tuple(
            tuple(
                sorted(
                    ((int(f.factor.expr[1:]), f.reduced) for f in scoped.factors),
                    key=lambda pair: term.index(pair[0]),
                )
            )
            for scoped in entry.scoped_terms
        )
        for term, entry in zip(terms, spec.structure, strict=True)
    )


def learned_basis(
    factor: Expression, values: np.ndarray, state: dict[str, Any]
) -> tuple[np.ndarray, dict[str, Any]]:
    """The columns of a spline, polynomial or scaling, and what it learned if `state` was empty."""
    from formulaic.transforms import TRANSFORMS

    options, state = dict(factor.options), copy.deepcopy(state)
    function = factor.function
    if function == "cc" and not state:
        _check_cycle(factor, values)
    if function == "ns":  # the same curves as cr, with the knots that R chooses
        function, count = "cr", options.pop("df", 1)
        if "knots" not in options and isinstance(count, int) and 0 < count <= 100:
            low, high = options.get("lower_bound", -np.inf), options.get("upper_bound", np.inf)
            inside = values if state else values[(low <= values) & (values <= high)]
            knots = np.quantile(inside, np.arange(1, count) / count)
            options["knots"] = np.asarray(state["knots"])[1:-1] if state else knots
    if function in ("cr", "cc"):
        options["constraints"] = "center"  # otherwise collinear with the intercept
    try:
        if (
            max(options.get("df") or 0, options.get("degree", 0), len(options.get("knots", ())))
            > 100
        ):
            raise ValueError("it may have 100 columns at most")
        transform: Any = TRANSFORMS[str(function)]
        with np.errstate(all="ignore"):
            basis = transform(values, _state=state, **options)
    except Exception as error:  # formulaic's transforms raise many unrelated types
        raise ModelError(f"Cannot compute {factor.text}: {str(error).rstrip('.')}.") from None
    basis = getattr(basis, "__wrapped__", basis)
    columns = list(basis.values()) if isinstance(basis, dict) else np.atleast_2d(basis.T)
    return np.array(columns, dtype=float), state


def _check_cycle(factor: Expression, values: np.ndarray) -> None:
    """The two ends of a cycle are one point, so the data's own range would join unlike values."""
    low, high = (factor.options.get(end) for end in ("lower_bound", "upper_bound"))
    counts_from_one = low == 1 == values.min() and high == values.max() and not (values % 1).any()
    if low is None or high is None or counts_from_one:
        raise ModelError(
            f"Give {factor.text} the two ends of its cycle, which count as one point: for the "
            "months 1 to 12, lower_bound=0 and upper_bound=12."
        )
