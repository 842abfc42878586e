"""Event histories against R's survival, mstate, flexsurv and cmprsk."""

import warnings

import numpy as np
import pandas as pd
import pytest
from support import reference, shared

import sojourn as sj

CASES = """ebmt4_wide mgus2_same_month myeloid_time_in_state nafld_late_entry nafld_strata
ebmt3_forward ebmt3_shared_baseline ebmt3_steps ebmt3_log_time ebmt3_reset ebmt4_forward
prothr_recurrent mgus2_fine_gray bos_reset_families bos_forward_splines""".split()  # noqa: SIM905


def with_splines(value):
    if not isinstance(value, dict):
        return value
    if "RoystonParmar" in value:
        return sj.RoystonParmar(df=value["RoystonParmar"])
    return {key: with_splines(own) for key, own in value.items()}


def asked(question, frame, history, fit):
    call, options = question["call"], dict(question["options"])
    if options.get("newdata") == "data":
        options["newdata"] = frame
    if call == "events":
        return history.events()
    if call in ("predict", "contrast", "schoenfeld"):
        return getattr(fit, call)(*question["args"], **options)
    first = fit if call == "proportional_hazards_test" else history
    found = getattr(sj, call)(first, *question["args"], **options)
    if call == "gray_test":
        return pd.DataFrame({name: [getattr(found, name)] for name in question["tolerance"]})
    return getattr(found, "table", found)


@pytest.mark.parametrize("name", CASES)
def test_reference(name):
    case = reference("events", name)
    frame, model, values = pd.read_csv(shared(case["data"])), case["model"], case["values"]
    layout, fit = dict(model["history"]), None
    make = {"wide": sj.EventHistory.from_wide, "counting": sj.EventHistory, "bouts": sj.Bouts}
    history = make[layout.pop("layout")](frame, **layout)
    if "class" in model:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Left out")
            described = getattr(sj, model["class"])(**with_splines(model["arguments"]))
            fit = described.fit(history, **model["fit"])
        assert fit.loglik == pytest.approx(values["loglik"], abs=0.002)
        assert set(fit.params.index) == set(values["params"])
        for key, value in values["params"].items():
            assert fit.params[key] == pytest.approx(value, abs=0.02 * values["se"][key]), key
            assert fit.se[key] == pytest.approx(values["se"][key], rel=0.02), key
        for transition, knots in values.get("knots", {}).items():
            np.testing.assert_allclose(fit.knots[transition], knots, rtol=1e-6)
    for question in values["questions"]:
        table, tolerance = asked(question, frame, history, fit), question["tolerance"]
        for row in question["rows"]:
            found = table
            for column in row.keys() - tolerance.keys():
                own = found[column]
                found = found[
                    (own.astype(str) if isinstance(row[column], str) else own) == row[column]
                ]
            assert len(found) == 1, (question["call"], row)
            for column, (absolute, relative) in tolerance.items():
                slack = absolute + relative * abs(row[column])
                assert found[column].item() == pytest.approx(row[column], abs=slack), (column, row)
