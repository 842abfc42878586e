"""Every model gives a page, and what the page says is true of the fit."""

import re
import warnings

import numpy as np
import pandas as pd
import pytest
from examples import EXAMPLES, bouts, waves
from scipy.linalg import expm

import sojourn as sj
from sojourn.cli.output import plain
from sojourn.report import figures
from sojourn.report.blocks import Notes
from sojourn.report.studies import visits

BOTH = ["a->b", "b->a"]


@pytest.fixture(autouse=True)
def _unrendered(monkeypatch):
    """Plots are made but not rendered, which is most of their cost. Other files render them."""
    monkeypatch.setattr(figures, "_saved", lambda figure, format: (b"<svg></svg>", True))


def methods(report):
    return " ".join(block.text for block in report.sections["Methods"])


def table(report, opening):
    return next(t.frame for t in report.tables if t.caption.startswith(opening))


@pytest.mark.parametrize("name", EXAMPLES)
def test_every_model_has_a_whole_page_whose_code_refits_it(name):
    fit = EXAMPLES[name].fit()
    report = sj.build_report(fit, replicates=3)
    assert report.omitted == []
    assert {"Summary", "Data", "Estimates", "Model checks", "Methods"} <= set(report.sections)
    assert ("Predictions" in report.sections) == (hasattr(fit, "predict") or name == "logistic")
    assert report.figures
    assert f"{fit.n_params} free parameter" in methods(report)
    assert f"{fit.loglik:,.3f}" in report.html()

    namespace = {"data": fit.source.data}
    code = report.sections["Reproducing this report"][1].text
    with warnings.catch_warnings(action="ignore", category=sj.SojournWarning):
        exec(code.rpartition("\n")[0], namespace)
    assert namespace["fit"].loglik == fit.loglik


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_saved_fit_shows_its_estimates_and_says_what_it_lacks(name, tmp_path):
    EXAMPLES[name].fit().save(tmp_path / "fit.json")
    fit = sj.load(tmp_path / "fit.json")
    report = sj.build_report(fit)
    assert "Model checks" in [part.name for part in report.omitted]
    assert [table.caption for table in report.tables][:1] == list(fit.summary().tables)[:1]
    assert "compared" not in methods(report)


def test_predictions_are_the_weighted_mean_of_matrix_exponentials():
    frame = waves()
    fit = sj.MultiState(BOTH, "~ x").fit(sj.Panel(frame), weights=sj.Sampling("w"))
    report = sj.build_report(fit, times=[2.5], checks=False)
    people, b = frame.drop_duplicates("id"), fit.params
    up, down = (np.exp(b[f"{m}:Intercept"] + b[f"{m}:x"] * people["x"]) for m in BOTH)
    each = [expm(2.5 * np.array([[-u, u], [d, -d]])) for u, d in zip(up, down, strict=True)]
    expected = np.average(each, axis=0, weights=people["w"])
    assert table(report, "Probability of being")["estimate"].tolist() == pytest.approx(
        expected.ravel()
    )


def test_the_methods_follow_the_options():
    panel, model = sj.Panel(waves()), sj.MultiState(BOTH, {"a->b": "~ x"}, cuts=[3])
    plain = methods(sj.build_report(sj.MultiState(BOTH).fit(panel), checks=False))
    fit = model.fit(panel, weights=sj.Sampling("w"), equal=["*:period[2]"], fixed={"a->b:x": 0.2})
    report = sj.build_report(fit, checks=False)
    for claim in ("sandwich", "sampling weights “w”", "equal", "held fixed", "change at time 3"):
        assert claim in methods(report)
        assert claim not in plain
    for claim in ("observed information", "Rates were constant"):
        assert claim in plain
        assert claim not in methods(report)
    assert "tested" not in plain

    namespace = {"data": panel}
    exec(report.sections["Reproducing this report"][1].text, namespace)
    assert namespace["report"].html() == report.html()


def test_frequency_weights_count_in_the_description():
    report = sj.build_report(sj.MarkovChain().fit([[30, 10], [5, 15]]))
    assert table(report, "How often").iloc[:, 1:].to_numpy().tolist() == [[30, 10], [5, 15]]
    assert not any(part.is_fault for part in report.omitted)


def test_rows_left_out_are_named_only_as_the_fit_names_them():
    frame = waves().assign(state=lambda f: f["state"].mask(f.index % 50 == 3))[::-1]
    with pytest.warns(sj.SojournWarning):
        fit = sj.TransitionLogit("~ x").fit(sj.Panel(frame))
    sections = sj.build_report(fit, checks=False).sections
    notes = [b.texts for blocks in sections.values() for b in blocks if isinstance(b, Notes)]
    assert {t for texts in notes for t in texts if "Left out" in t} == set(fit.sample.dropped)


def test_a_broken_assumption_is_raised_at_the_top():
    """The example has stayers, so it is not Markov."""
    report = sj.build_report(sj.MarkovChain().fit(sj.Panel(waves())), replicates=3)
    (concern,) = [c for c in report.concerns if "order" in c.name]
    assert concern in report.sections["Summary"]
    assert "stayers" in concern.text

    exponential = sj.SemiMarkov("exponential").fit(sj.Bouts(bouts()))
    assert "semi-Markov" in sj.build_report(exponential, replicates=3).concerns[0].name


def test_a_transition_estimated_at_zero_is_a_concern_and_keeps_its_arrow():
    states = np.tile(["a", "a", "b", "a", "b", "b", "a", "a", "a"], 10)
    frame = pd.DataFrame({"id": np.arange(90) // 3, "time": np.arange(90) % 3, "state": states})
    with pytest.warns(sj.SojournWarning, match="boundary"):
        fit = sj.MultiState(BOTH).fit(sj.Panel(frame))
    report = sj.build_report(fit, checks=False)
    assert "b->a" in report.concerns[0].text
    assert "0" in [text.get_text() for text in report.figures[0].figure.axes[0].texts]
    assert "on a boundary" in methods(report)


def test_nothing_is_predicted_from_a_fit_that_did_not_converge():
    with pytest.warns(sj.SojournWarning):
        fit = sj.MultiState(BOTH, "~ x").fit(
            sj.Panel(waves()), control=sj.Control(restarts=0, max_iterations=1)
        )
    report = sj.build_report(fit)
    assert report.concerns[0].name == "The fit did not converge"
    assert not {"Predictions", "Model checks"} & set(report.sections)


def test_a_fault_in_one_check_spares_the_page_and_is_not_claimed(monkeypatch):
    monkeypatch.setattr(visits, "markov_test", lambda fit: 1 / 0)
    with pytest.warns(sj.SojournWarning, match="ZeroDivisionError"):
        report = sj.build_report(EXAMPLES["multistate"].fit(), replicates=3)
    assert [part.name for part in report.omitted] == ["The test of the Markov property"]
    assert "Markov property" not in methods(report)
    assert "trend" in methods(report)


def test_only_a_fit_is_reported():
    with pytest.raises(sj.ModelError, match="not MultiState"):
        sj.build_report(sj.MultiState(BOTH))


@pytest.fixture(scope="module")
def lopsided():
    """Only a few go straight from a to c, and they cannot be told from those who pass through b."""
    process = sj.ContinuousProcess({"a->b": 0.3, "b->c": 0.5, "a->c": 0.03})
    panel = sj.Panel(process.simulate(150, range(5), start="a", seed=5))
    with warnings.catch_warnings(action="ignore", category=sj.SojournWarning):
        return sj.MultiState(["a->b", "b->c", "a->c"]).fit(panel)


def test_the_methods_and_the_code_name_the_limits_that_are_shown(lopsided):
    skewed = "The likelihood was skewed in “a → c”"
    for method, name in {"adjusted": "Wald", "wald": "Wald", "profile": "profile-l"}.items():
        report = sj.build_report(lopsided.with_limits(method), checks=False)
        assert f"Parameters have 95% {name}" in methods(report)
        assert (skewed in methods(report)) == (method != "wald")
        assert f".with_limits('{method}')" in report.sections["Reproducing this report"][1].text
    chain = sj.MarkovChain().fit([[30, 10], [5, 15]])
    assert "95% Wilson" in methods(sj.build_report(chain, checks=False))
    assert "Wilson" not in methods(sj.build_report(chain.with_limits("wald"), checks=False))


def test_a_free_rate_can_have_a_lower_limit_of_0(lopsided):
    assert lopsided.confint().loc["a->c:Intercept", "lower"] == -np.inf
    assert lopsided.se["a->c:Intercept"] > 0
    assert plain(lopsided.confint()["lower"])["a->c:Intercept"] == "-inf"
    report = sj.build_report(lopsided, checks=False)
    assert report.omitted == []
    rates = next(t for t in report.tables if "transition" in t.frame)
    assert next(row for row in rates.rows if row[0] == "a → c")[-1].startswith("0 to 0.")
    assert not re.search(r"\b(nan|inf)\b|\?", " ".join(t.markdown() for t in report.tables))


def test_an_ordinal_page_has_no_problem_of_the_chain_behind_its_diagram():
    scale = ["home", "ward", "ventilator"]
    moves = {"home->ward": 0.1, "ward->home": 0.2, "ward->ventilator": 0.1, "ventilator->ward": 0.3}
    rows = sj.DiscreteProcess(moves).simulate(60, range(8), start="ward", seed=1)
    fit = sj.OrdinalTransition(states=scale).fit(sj.Panel(rows))
    assert not fit.problems
    assert "On the boundary" not in sj.build_report(fit, checks=False).html()


def test_a_state_with_constant_hazards_does_not_pass_on_anothers_shape():
    rng, n = np.random.default_rng(2), 1200
    stop = rng.weibull(3, (6, n // 6)).cumsum(axis=1)
    start = np.pad(stop, ((0, 0), (1, 0)))[:, :-1]
    rows = {"id": np.arange(n) // (n // 6), "state": ["a", "b"] * (n // 2)}
    records = sj.Bouts(rows | {"start": start.ravel(), "stop": stop.ravel()})
    fit = sj.SemiMarkov({"a": "weibull", "b": "exponential"}).fit(records)
    page = sj.build_report(fit, replicates=3, sensitivity=False).html()
    assert "The bouts of “b” look semi-Markov" in page
    assert "passes the tests of the bouts of “a”" in page


def test_a_table_with_a_rate_for_each_change_is_not_said_to_pass():
    counts = pd.DataFrame([[80, 15, 5], [10, 70, 20], [0, 0, 0]], list("abc"), list("abc"))
    page = sj.build_report(sj.MultiState("a<->b,a->c,b->c").fit(counts)).html()
    assert "a close fit is no evidence" in page
    assert "The model passes" not in page
