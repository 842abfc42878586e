"""Formulas, transitions, and the limits on both."""

import random
import time

import formulaic
import numpy as np
import pandas as pd
import pytest

import sojourn as sj
from sojourn import limits
from sojourn.data.columns import missing
from sojourn.data.graph import parse_transitions, states_of
from sojourn.data.table import Table
from sojourn.formulas.design import learn
from sojourn.formulas.parsing import parse

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "x": RNG.uniform(1, 5, 60),
        "z": RNG.normal(size=60),
        "g": RNG.choice(list("abc"), 60),
        "h": RNG.choice(["no", "yes"], 60),
        "k": RNG.integers(1, 4, 60),
    }
)


def design(text, frame=FRAME):
    return learn(parse(text), Table(pd.DataFrame(frame)))


def summed(count):
    return "+".join(f"x{i}" for i in range(count))


@pytest.mark.parametrize(
    "text",
    [
        "1",
        "x + z",
        "0 + g + h",
        "x * g",
        "x:g",
        "g / x",
        "C(k) + I(x ** 2) + np.log(x)",
        "(x + z + h) ** 2",
        "bs(x, df=5) + h",
        "bs(x, knots=[2, 3], degree=1)",
        "cr(x, df=3, constraints='center')",
        "poly(x, 3) + scale(z)",
        "center(x) * h",
    ],
)
def test_designs_are_formulaics(text):
    theirs = formulaic.model_matrix(text, FRAME, context={"np": np})
    encoder, ours = design("~" + text)
    np.testing.assert_allclose(ours.T, theirs, atol=1e-12)
    # New rows take the knots, centres and levels of the fitted ones.
    np.testing.assert_allclose(encoder.matrix(Table(FRAME[5:7])), ours[:, 5:7], atol=1e-12)


@pytest.mark.parametrize("text", ["g * h", "g:h", "0 + g:h", "g + g:h:x", "C(k) * g"])
def test_crossed_factors_give_formulaics_columns(text):
    theirs = formulaic.model_matrix(text, FRAME).to_numpy(dtype=float)
    assert sorted(design("~" + text)[1].tolist()) == sorted(theirs.T.tolist())


def test_names_and_reference_levels():
    names = design("~ factor(g, ref='b') + x:h + factor(k)")[0].names
    assert names == ("Intercept", "g[a]", "g[c]", "k[2]", "k[3]", "x:h[no]", "x:h[yes]")


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("k == 1 | z > 0", "(k == 1) | (z > 0)"),
        ("k > 1 & x < 2 | k == 1", "((k > 1) & (x < 2)) | (k == 1)"),
        ("!k == 1", "k != 1"),
        ("k %in% c(1, 3)", "(k == 1) | (k == 3)"),
        ("-x^2", "0 - x * x"),
        ("k %% 2 + k %/% 2", "k % 2 + k // 2"),
        ("ifelse(k > 1, x, 0)", "x * (k > 1)"),
        ("log(k, 2)", "log2(k)"),
        ("sin(2 * pi * x)", "sin(2 * 3.141592653589793 * x)"),
    ],
)
def test_operators_mean_what_they_do_in_r(text, meant):
    np.testing.assert_allclose(design(f"~ I({text})")[1], design(f"~ I({meant})")[1])


@pytest.mark.parametrize("text", ["I((k == 1) | (z > 0)) == 0", "0 == I((k == 1) | (z > 0))"])
def test_comparisons_joined_with_brackets(text):
    assert design(f"~ I({text})")[1][1].tolist() == ((FRAME["k"] != 1) & (FRAME["z"] <= 0)).tolist()


def test_awkward_column_names():
    frame = {"C": [1.0, 2, 4], "body mass": [1.0, 4, 9], "log": [1, 2, 1], "âge.y": [3.0, 2, 1]}
    matrix = design("~ C + C(log) + sqrt(`body mass`) + `body mass` + âge.y", frame)[1]
    assert matrix[1:].tolist() == [[1, 2, 4], [0, 1, 0], [1, 2, 3], [1, 4, 9], [3, 2, 1]]


def test_comparisons():
    matrix = design("~ I(g == 'a') + I((x > 2) & (h != 'no'))")[1]
    np.testing.assert_array_equal(matrix[1:], [FRAME.g == "a", (FRAME.x > 2) & (FRAME.h != "no")])
    with pytest.raises(sj.DataError, match="No row has 'g' equal to 'd'"):
        design("~ I(g == 'd')")


def test_levels_are_those_of_the_rows_used():
    table = Table(pd.DataFrame({"g": ["10", "9", "other", " ", None]}))
    assert missing(table, ["g"]).tolist() == [False, False, False, True, True]
    assert learn(parse("~ g"), table.take(np.arange(2)))[0].names == ("Intercept", "g[10]")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"g": "d", "x": 2}, "never saw the level 'd'"),
        ({"g": "a", "x": np.nan}, "missing"),
        ({"g": "a"}, "needs a value for 'x'"),
        ({"g": "a", "x": "old"}, "should hold numbers"),
        ({"g": "a", "x": 99}, "bs"),
    ],
)
def test_new_rows_that_cannot_be_coded(row, message):
    with pytest.raises(sj.SojournError, match=message):
        design("~ g + bs(x, df=4)")[0].matrix(Table(pd.DataFrame([row])))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1", "2", "3", "x"], "also 'x' at row 3"),
        (["0", "1", "refused"], "also 'refused'"),
        (["1", "2", "3"], "stored as text"),
        (["F", "f", "M"], "differ only in case"),
        ([f"${i}" for i in range(40)], "look like amounts"),
        ([f"{i + 1}/01/2020" for i in range(31)], "amounts or dates"),
        (pd.date_range("2020", periods=3), "holds dates"),
    ],
)
def test_text_that_is_no_factor(cells, message):
    with pytest.raises(sj.DataError, match=message):
        design("~ x", {"x": cells})


@pytest.mark.parametrize(
    "code",
    [
        "open({path!r}, 'w')",
        "I(open({path!r}, 'w'))",
        "{{open({path!r}, 'w')}}",
        "bs(x, df=open({path!r}, 'w'))",
        "C(g, ref=open({path!r}, 'w'))",
        "np.save({path!r}, x)",
        "x.to_csv({path!r})",
        "I(__import__('pathlib').Path({path!r}).touch())",
        "I([open({path!r}, 'w') for _ in x])",
        "(x + z) ** open({path!r}, 'w')",
        "`open({path!r}, 'w')`",
    ],
)
def test_a_formula_runs_no_code(tmp_path, code):
    with pytest.raises(sj.SojournError):
        design("~ " + code.format(path=str(tmp_path / "made")))
    assert not list(tmp_path.iterdir())


def test_large_real_formulas_are_accepted():
    assert len(parse(f"~ ({summed(10)}) ** 2").terms) == 1 + 10 + 45
    assert len(parse(f"~ ({summed(10)}) ** 3 + ({summed(30)}) * g").terms) == 176 + 20 + 31


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: parse("~" + summed(40).replace("+", "*")),
        lambda: parse(f"~ ({summed(30)}) ** 9"),
        lambda: parse("~ (a + b) ** 99999999"),
        lambda: parse(f"~ (({summed(20)}) ** 2) ** 2"),
        lambda: parse("~" + ":".join([f"({summed(20)})"] * 9)),
        lambda: parse("~" + summed(10_000)),
        lambda: parse("~ I(" + "-" * 5000 + "x)"),
        lambda: design("~ I(9 ** 9 ** 9 ** x)"),
        lambda: design("~ poly(x, 1000000000)"),
        lambda: design("~ bs(x, df=1000000000)"),
        lambda: design("~ factor(x)", {"x": np.arange(100_000) / 7}),
        lambda: design("~ factor(x) * factor(z)", dict.fromkeys("xz", np.arange(900))),
        lambda: sj.Panel({"id": 1, "time": np.arange(10**5), "state": RNG.random(10**5)}).states,
        lambda: sj.MultiState(sj.progressive(range(limits.STATES + 1))),
        lambda: sj.MultiState(sj.all_transitions(range(30))),
        lambda: sj.all_transitions(range(100_000)),
    ],
)
def test_past_a_limit_is_refused_quickly(attempt):
    began = time.process_time()
    with pytest.raises(sj.SojournError):
        attempt()
    assert time.process_time() - began < 2


def test_ways_to_write_transitions():
    expected = ("1->2", "2->1", "2->3")
    for written in ("1<->2; 2->3", ["1 -> 2->1", "2.0->3"], [(1, 2), (2.0, "1"), (2, 3)]):
        assert parse_transitions(written) == expected
    assert states_of(parse_transitions("b->dead, a->b")) == ("b", "a", "dead")


@pytest.mark.parametrize(
    "written", ["", "a", "a->", "a->a", "a=>b", 3, [3], [("a", None)], "a< ->b"]
)
def test_malformed_transitions(written):
    with pytest.raises(sj.ModelError):
        parse_transitions(written)


def test_random_transitions_are_refused_or_read_back_the_same():
    rng, read = random.Random(0), 0
    pieces = ["a", "b", "1", "1.0", "->", "->", "<->", "<", "-", ">", ",", " ", "\0", "é", ":"]
    for _ in range(5000):
        try:
            parsed = parse_transitions("".join(rng.choices(pieces, k=rng.randint(1, 7))))
        except sj.ModelError:
            continue
        read += 1
        assert parse_transitions(parsed) == parsed
    assert read > 100


def random_formula(rng, depth=3):
    atoms = ["x", "z", "g", "k", "`x`", "0", "1", "2", "'a'", "-1", "1e999", "None", "[1, 2]", "."]
    forms = ["{}+{}", "{}*{}", "{}:{}", "{}/{}", "{}-{}", "({})**{}", "I({})", "I({}>{})", "({})"]
    forms += ["log({})", "min({},{})", "C({})", "C({},{})", "C({},levels={})", "scale({})", "{} {}"]
    forms += ["bs({},{})", "cr({},df={})", "cc({},{})", "bs({},knots={})", "poly({},{})", "{}~{}"]
    if not depth or rng.random() < 0.35:
        return rng.choice(atoms[: rng.choice([4, 8, len(atoms)])])
    return rng.choice(forms).format(random_formula(rng, depth - 1), random_formula(rng, depth - 1))


def test_random_formulas_are_refused_or_give_a_finite_design():
    rng, built = random.Random(0), 0
    for _ in range(1000):
        try:
            encoder, matrix = design("~" + random_formula(rng))
        except sj.SojournError:
            continue
        built += 1
        assert np.isfinite(matrix).all()
        np.testing.assert_allclose(encoder.matrix(Table(FRAME)), matrix, atol=1e-9)
    assert built > 200


def test_a_design_too_large_for_memory_is_refused():
    rows = np.arange(1_000_000)
    with pytest.raises(sj.DataError, match="901 columns for 1,000,000 rows"):
        sj.Logistic("y ~ x:factor(g)").fit({"y": rows % 7 == 0, "x": rows, "g": rows % 900})
