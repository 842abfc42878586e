"""The options that every fit shares, on an exponential survival model with closed forms."""

import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from scipy.special import stdtrit
from support import assert_exact_derivatives

import sojourn as sj
from sojourn.likelihoods.rows import pool
from sojourn.results.source import Options
from sojourn.threads import parallel_map

SURVIVAL = sj.MultiState(["alive->dead"], "~ x", exact_entry="dead")
ILLNESS = sj.MultiState(sj.illness_death(recovery=True), "~ age + sex", exact_entry="dead")
NO_RESTARTS = sj.Control(restarts=0)


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    x = rng.normal(2000, 3, 200)
    life = rng.exponential(np.exp(-0.1 * (x - 2000)))
    columns = {"x": x, "time": np.minimum(life, 1.5), "died": life < 1.5}
    return pd.DataFrame(columns | {"w": rng.integers(1, 5, 200), "ward": np.arange(200) % 25})


def panel_of(people):
    people = people.assign(id=range(len(people)), state=np.where(people["died"], "dead", "alive"))
    return sj.Panel(pd.concat([people.assign(time=0.0, state="alive"), people]))


def sandwich(people, params, weights, groups):
    design = np.column_stack([np.ones(len(people)), people["x"] - 2000])
    expected = people["time"].to_numpy() * np.exp(
        params.iloc[0] + params.iloc[1] * people["x"].to_numpy()
    )
    scores = design * (weights * (people["died"].to_numpy() - expected))[:, None]
    np.testing.assert_allclose(scores.sum(axis=0), 0, atol=1e-6)
    bread = np.array([[1, -2000], [0, 1]]) @ np.linalg.inv(design.T * weights * expected @ design)
    sums = pd.DataFrame(scores).groupby(np.asarray(groups)).sum().to_numpy()
    return bread @ sums.T @ sums @ bread.T


def test_frequency_weights_are_repeated_subjects(people):
    repeated = people.loc[people.index.repeat(people["w"])]
    for cluster in (None, "id", "ward"):
        fit = SURVIVAL.fit(panel_of(people), weights=sj.Frequency("w"), cluster=cluster)
        same = SURVIVAL.fit(panel_of(repeated), cluster=cluster)
        pd.testing.assert_frame_equal(fit.table(), same.table(), rtol=1e-4)
        assert (fit.loglik, fit.n_subjects) == (pytest.approx(same.loglik), same.n_subjects)


def test_sampling_weights_give_the_sandwich_at_any_scale(people):
    fit = SURVIVAL.fit(panel_of(people), weights=sj.Sampling("w"))
    expected = sandwich(people, fit.params, people["w"].to_numpy(), people.index)
    np.testing.assert_allclose(fit.cov, expected, rtol=1e-4)
    scaled = SURVIVAL.fit(panel_of(people.assign(w=4 * people["w"])), weights="w")
    pd.testing.assert_series_equal(scaled.se, fit.se)
    assert scaled.aic == pytest.approx(fit.aic)
    assert any("sj.Frequency" in note for note in scaled.notes)


def test_clustered_errors(people):
    fit = SURVIVAL.fit(panel_of(people), cluster="ward")
    np.testing.assert_allclose(
        fit.cov, sandwich(people, fit.params, 1.0, people["ward"]), rtol=1e-4
    )


@pytest.mark.parametrize("sizes", [(4, 4), (2, 6)])
def test_limits_allow_for_few_clusters_and_for_their_leverage(sizes):
    """Every ward is at risk for the same time, so each has an equal share of its arm's rate."""
    deaths, arm = np.array([3, 7, 4, 6, 2, 9, 5, 1]), np.repeat([0, 1], sizes)
    ward = np.arange(80) // 10
    people = {"x": arm[ward], "time": 1.0, "died": np.arange(80) % 10 < deaths[ward], "ward": ward}
    fit = SURVIVAL.fit(panel_of(pd.DataFrame(people)), cluster="ward").with_limits("wald")
    plain = np.array([d.var() * len(d) / d.sum() ** 2 for d in np.split(deaths, sizes[:1])])
    n = np.array(sizes)
    totals = np.array([d.sum() for d in np.split(deaths, sizes[:1])])
    # Deleting one of n wards moves its arm's log rate n / (n - 1) times as far as its score says.
    variance = (plain @ (n / (n - 1)) ** 2) * (1 / totals).sum() / (n / (n - 1) / totals).sum()
    shares = n / (n - 1) / totals
    df = shares.sum() ** 2 / (shares**2 / (n - 1)).sum()
    assert fit.se.iloc[1] == pytest.approx(np.sqrt(plain.sum()))
    half = stdtrit(df, 0.975) * np.sqrt(variance)
    assert fit.confint()["upper"].iloc[1] - fit.params.iloc[1] == pytest.approx(half, rel=1e-5)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"w": -1}, {"weights": "w"}, "negative"),
        ({"w": 0.5}, {"weights": sj.Frequency("w")}, "fraction"),
        ({"ward": 1}, {"cluster": "ward"}, "two or more clusters"),
        ({}, {"weights": [1, 2]}, "sj.Sampling"),
        ({}, {"fixed": {"alive->dead:y": 0}}, "no parameter"),
        ({}, {"fixed": {"alive->dead:x": np.inf}}, "range"),
        ({}, {"equal": [["alive->dead:x"]]}, "two or more"),
        ({}, {"equal": "*", "fixed": {"*:x": 0, "*:Intercept": 1}}, "different values"),
    ],
)
def test_bad_options(people, change, options, message):
    with pytest.raises(sj.SojournError, match=message):
        SURVIVAL.fit(panel_of(people.assign(**change)), **options)


def test_a_frequency_that_changes_within_a_subject_is_refused():
    frame = sj.demo_panel(50).table.frame
    with pytest.raises(sj.DataError, match="constant within a subject"):
        ILLNESS.fit(sj.Panel(frame.assign(w=1 + frame.index % 2)), weights=sj.Frequency("w"))


def test_fixed_equal_and_given_parameters():
    panel = sj.demo_panel(400)
    fit = ILLNESS.fit(panel, equal=["*:age", "*:sex[M]"], fixed={"ill -> well:Intercept": -3})
    assert fit.n_params == 5
    assert fit.params.filter(like="age").nunique() == 1
    assert fit.params["ill->well:Intercept"] == -3
    assert ILLNESS.loglik(panel, fit.params) == pytest.approx(fit.loglik, abs=1e-8)
    assert ILLNESS.fit(panel, fixed=fit.params).loglik == pytest.approx(fit.loglik, abs=1e-8)
    for step in (-1e-3, 1e-3):
        moved = fit.params + step * fit.params.index.str.endswith("age")
        assert ILLNESS.loglik(panel, moved) < fit.loglik


def test_profile_limits_lose_the_right_likelihood():
    panel = sj.demo_panel(200)
    fit = ILLNESS.fit(panel)
    for limit in fit.confint(method="profile", params="ill->dead:age").iloc[0]:
        held = ILLNESS.fit(panel, fixed={"ill->dead:age": limit})
        assert 2 * (fit.loglik - held.loglik) == pytest.approx(3.841459, abs=1e-4)


def test_derivatives_with_a_formula_for_each_transition():
    formulas = {"well->ill": "~ age * sex", "ill->dead": "~ 0 + sex", "ill->well": "~ age * sex"}
    model = sj.MultiState(ILLNESS.transitions, formulas, exact_entry="dead")
    assert_exact_derivatives(model.prepare(sj.demo_panel(100), Options()).likelihood)


def test_any_thread_count_gives_the_same_bits(monkeypatch):
    panel = sj.demo_panel(20_000)  # large enough for the start from a sample
    fits = []
    for count in ("1", "3"):
        monkeypatch.setenv("SOJOURN_THREADS", count)
        fits.append(ILLNESS.fit(panel))
    assert fits[0].loglik == fits[1].loglik
    assert fits[0].cov.equals(fits[1].cov)
    monkeypatch.setattr("sojourn.estimation.search.sampled", lambda objective: None)
    direct = ILLNESS.fit(panel)
    pd.testing.assert_series_equal(fits[0].params, direct.params, rtol=1e-6)


def test_the_pool_nests_keeps_order_and_passes_errors_on(monkeypatch):
    monkeypatch.setenv("SOJOURN_THREADS", "3")
    nested = parallel_map(lambda i: sum(parallel_map(lambda j: i * j, range(5))), range(20))
    assert nested == [10 * i for i in range(20)]
    together = threading.Barrier(3, timeout=20)
    with pytest.raises(ZeroDivisionError):
        parallel_map(lambda _: 1 / together.wait(), range(3))


def test_pooling_finds_exactly_the_identical_rows():
    rng = np.random.default_rng(0)
    columns = list(rng.integers(0, 6, (3, 5000)) * 0.1)
    examples, kinds = pool(columns)
    assert len(examples) == 6**3
    assert all((column[examples][kinds] == column).all() for column in columns)
    assert pool([*columns, rng.random(5000)]) is None


def test_a_pickled_fit_keeps_its_answers_and_drops_its_data(people):
    fit = SURVIVAL.fit(panel_of(people))
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.summary() == fit.summary()
    with pytest.raises(sj.SojournError, match="needs the data"):
        copy.confint(method="profile")


def test_the_notebook_view_escapes_labels(people):
    frame = panel_of(people).table.frame.replace({"dead": "<b>dead"})
    page = sj.MultiState([("alive", "<b>dead")]).fit(sj.Panel(frame))._repr_html_()
    assert "&lt;b&gt;dead" in page
    assert "<b>" not in page


def test_the_sandwich_of_one_event_does_not_collapse(people):
    typical = (people["x"] - people["x"].mean()).abs().idxmin()
    panel = panel_of(people.assign(died=people.index == typical))
    plain, robust = SURVIVAL.fit(panel), SURVIVAL.fit(panel, cluster="id")
    assert (robust.se >= 0.999 * plain.se).all()
    assert any("at least as large" in note for note in robust.notes)


def test_repeats_of_an_absorbing_state_change_nothing(people):
    panel = panel_of(people)
    frame = panel.table.frame
    later = frame[frame["state"] == "dead"].eval("time = time + 1")
    fit = SURVIVAL.fit(sj.Panel(pd.concat([frame, later])))
    assert fit.loglik == pytest.approx(SURVIVAL.fit(panel).loglik)
    assert f"Left out {len(later)} rows that repeat an absorbing state." in fit.notes


def test_a_profile_that_levels_off_has_no_limit():
    frame = sj.demo_panel(300).table.frame.eval("site = id % 20")
    model = sj.MultiState(ILLNESS.transitions, "~ C(site) + age", exact_entry="dead")
    with pytest.warns(sj.SojournWarning, match="boundary"):
        fit = model.fit(sj.Panel(frame), control=NO_RESTARTS)
    # The reference site's own rate can fall to 0 at a small loss, which frees every contrast.
    with pytest.warns(sj.SojournWarning):
        held = model.fit(sj.Panel(frame), fixed={"well->dead:site[8]": 30}, control=NO_RESTARTS)
    assert fit.loglik - held.loglik < 1.92
    assert fit.confint().loc["well->dead:site[8]"].tolist() == [-np.inf, np.inf]


def test_a_fit_that_fails_names_the_rare_levels():
    frame = sj.demo_panel(200).table.frame
    panel = sj.Panel(frame.assign(site=np.where(frame["id"] <= 3, "tiny", "main")))
    model = sj.MultiState(sj.illness_death(recovery=True), "~ site + sex", exact_entry="dead")
    with pytest.warns(sj.SojournWarning, match=r"Few subjects have site\[tiny\] \(3\):"):
        model.fit(panel, control=sj.Control(max_iterations=1))
