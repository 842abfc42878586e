"""Smooths, random effects and priors against mgcv, survival and an independent computation."""

import json
from functools import cache

import numpy as np
import pandas as pd
import pytest
from support import reference, shared

import sojourn as sj

CASES = [
    *("cbpp_herds", "birthwt_straight", "mgus_smooth_by_sex", "wagepan_industry", "eortc_cox"),
    *("eortc_exponential", "cav_weak", "cav_normal", "cav_pooled", "cav_smooth_time"),
    *("cav_advancing_age", "centres_shared", "centres_stated"),
]
pytestmark = pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")


@cache
def fitted(name):
    case = reference("penalised", name)
    spec = json.loads(json.dumps(case["model"]))
    frame = pd.read_csv(shared(case["data"])).rename(columns=spec.pop("rename", {}))
    kind, equal, prior = spec.pop("kind"), spec.pop("equal", None), spec.pop("prior", None)
    if isinstance(prior, dict):
        prior = {k: v if v == "weak" else getattr(sj, v[0])(*v[1:]) for k, v in prior.items()}
    data = {"Logistic": pd.DataFrame, "Cox": sj.Bouts, "SemiMarkov": sj.Bouts}.get(kind, sj.Panel)
    return getattr(sj, kind)(**spec).fit(data(frame), equal=equal, prior=prior), case


@pytest.mark.parametrize("name", CASES)
def test_reference(name, tmp_path):
    fresh, case = fitted(name)
    fresh.save(tmp_path / "fit.json")
    for fit in (fresh, sj.load(tmp_path / "fit.json")):
        agree(fit, case["values"], case["tolerance"])


def agree(fit, values, tolerance):
    def close(found, expected, errors, times=1):
        assert (
            np.abs(np.subtract(np.asarray(found), np.asarray(expected)) / np.asarray(errors)).max(
                initial=0
            )
            < times * tolerance["in_se"]
        )

    assert fit.converged
    assert fit.loglik == pytest.approx(values["loglik"], abs=tolerance["loglik"])
    assert fit.edf == pytest.approx(values["edf"], abs=tolerance["edf"])
    assert fit.aic == pytest.approx(values["aic"], abs=2 * (tolerance["edf"] + tolerance["loglik"]))
    se = pd.Series(values["se"], dtype=float)
    close(fit.params[se.index], pd.Series(values["params"], dtype=float)[se.index], se)
    close(fit.se[se.index], se, se)
    for key, limits in values.get("limits", {}).items():
        close(fit.confint().loc[key], limits, se[key], 3)
    for block, own in values.get("variances", {}).items():
        row, scale = fit.variances.loc[block], tolerance["sd"] * own.get("upper", own["sd"])
        for column in {"sd", "lower", "upper"} & set(own):
            assert row[column] == pytest.approx(own[column], abs=scale), (block, column)
        assert row["edf"] == pytest.approx(own["edf"], abs=tolerance["edf"])
        assert row["statistic"] == pytest.approx(
            own.get("statistic", np.nan), abs=0.05, nan_ok=True
        )
    for block, own in values.get("smooths", {}).items():
        table = fit.smooth(block, at=own["at"], reference=own["reference"])
        close(table[["estimate", "se"]].T, [own["estimate"], own["se"]], own["se"])
    for block, own in values.get("random_effects", {}).items():
        table = fit.random_effects(block).loc[own["levels"]]
        close(table[["estimate", "se"]].T, [own["estimate"], own["se"]], own["se"])
    for random in ("known", "new", "marginal") if (own := values.get("occupancy")) else ():
        table = fit.predict("occupancy", random=random, **own["call"]).set_index("state")
        assert np.allclose(table["estimate"][own["states"]], own[random], atol=5e-4)
