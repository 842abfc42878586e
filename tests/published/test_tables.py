"""Tables describe someone who could exist, and use all that they are given."""

import numpy as np
import pandas as pd
import pytest
from examples import EXAMPLES

import sojourn as sj
from validation.simulators import MOVES, ONE_WAY, constant, lives, visited

pytestmark = pytest.mark.filterwarnings("ignore::sojourn.SojournWarning")


def study(rates, n=1500):
    return visited(lives(np.random.default_rng(0), rates, np.zeros(n, int), 6), range(7))


def shown_rates(fit):
    (table,) = (t for name, t in fit.summary().tables.items() if name.startswith("Rates"))
    return table.set_index("transition")["estimate"]


def test_the_summary_is_not_of_a_person_who_is_a_tenth_female():
    def rates(who, time):
        own = constant()(who, time).copy()
        own[who % 10 == 0, 1, 2] = 0
        return own

    frame = study(rates).eval("female = id % 10 == 0").astype({"female": int})
    fit = sj.MultiState(ONE_WAY, {"ill->dead": "~ female"}).fit(sj.Panel(frame))
    assert shown_rates(fit)["ill->dead"] == pytest.approx(0.3, rel=0.1)
    assert "for female = 0" in fit.summary()


def test_frequencies_count_in_the_summary_as_repeated_subjects_do():
    frame = study(constant(), 300).eval("x = id / 100").assign(n=lambda f: 1 + 4 * (f["x"] > 2))
    copies = pd.concat([frame[frame["n"] > k].eval(f"id = id + {1000 * k}") for k in range(5)])
    model = sj.MultiState(ONE_WAY, "~ x", exact_entry="dead")
    weighted = model.fit(sj.Panel(frame), weights=sj.Frequency("n"))
    repeated = model.fit(sj.Panel(copies.reset_index(drop=True)))
    np.testing.assert_allclose(shown_rates(weighted), shown_rates(repeated), rtol=1e-5)


def test_a_rate_with_a_slope_prints_as_zero_on_its_boundary():
    model = sj.MultiState(MOVES, "~ time", advancing="time", steps=4)
    row = model.fit(sj.Panel(study(constant(), 200))).rates(time=2).iloc[1]
    assert (row["transition"], row["estimate"], row["lower"]) == ("ill->well", 0, 0)
    assert row["upper"] > 1e-3


@pytest.mark.parametrize("model", [sj.MarkovChain(), sj.TransitionLogit()])
def test_a_move_that_nobody_made_has_an_upper_limit_in_predictions(model):
    well = [["well", to] for to in ["well"] * 60 + ["ill"] * 20 + ["dead"] * 20]
    fit = model.fit(sj.sequence_panel(well + [["ill", "ill"], ["ill", "well"]] * 10))
    dead = fit.predict(times=1, start="ill").set_index("state").loc["dead"]
    assert dead["estimate"] == 0
    assert dead["upper"] == pytest.approx(3.8415 / (20 + 3.8415), rel=0.01)  # Wilson's


TABLES = [
    ("multistate", "rates"),
    ("multistate", "mean_sojourn"),
    ("transition_logit", "probabilities"),
    ("mover_stayer", "stayer_shares"),
    ("semi_markov", "mean_sojourn"),
    ("semi_markov", "jump_probabilities"),
    ("cox", "cumulative_hazard"),
]


@pytest.mark.parametrize(("name", "method"), TABLES)
def test_covariate_values_are_never_half_used(name, method):
    table = getattr(EXAMPLES[name].fit(), method)
    with pytest.raises(sj.ModelError, match="one value for each"):
        table(x=[0, 1])
    with pytest.raises(sj.ModelError, match="no covariate 'z'"):
        table(x=0, z=1)
    if "upper" in (usual := table(X=0)):
        assert (table(x=0, level=0.99)["upper"] > usual["upper"]).all()


def test_bootstrap_limits_from_part_way_through_a_bout():
    fit, asked = EXAMPLES["semi_markov"].fit(), {"times": 1, "start": "a", "newdata": {"x": 0}}
    booted = fit.predict(bout_age=2, interval=fit.bootstrap(60), **asked)
    np.testing.assert_allclose(
        booted["upper"], fit.predict(bout_age=2, **asked)["upper"], atol=0.03
    )


@pytest.mark.parametrize(
    ("labels", "event"),
    [(("sick", "well"), "sick"), (("ja", "nein"), "ja"), (("cancer", "healthy"), "cancer")],
)
def test_the_event_is_the_word_that_means_one(labels, event):
    fit = sj.Logistic("y ~ 1").fit({"y": [labels[0]] * 3 + [labels[1]]})
    assert fit.event.endswith(event)
    assert fit.params.iloc[0] == pytest.approx(np.log(3))


def test_an_event_that_the_words_leave_open_must_be_named():
    with pytest.raises(sj.DataError, match="event='relapse'"):
        sj.Logistic("y ~ 1").fit({"y": ["relapse", "remission"] * 3})
