"""A factor that is summed by level gives the fit of its columns written out."""

import numpy as np
import pandas as pd
import pytest

import sojourn as sj
from sojourn.formulas import design
from sojourn.likelihoods.indicators import IndicatorDesign, products


def with_sites(frame, count=20):
    rng = np.random.default_rng(1)
    site = rng.integers(count, size=frame["id"].max() + 1)
    return frame.assign(site=site[frame["id"]], size=(site % 7)[frame["id"]] + 2000.0)


def studies(terms):
    visits = with_sites(sj.demo_panel(1500).table.frame)
    rates = {"well->ill": f"~ {terms}", "ill->dead": "~ age"}
    model = sj.MultiState(sj.illness_death(recovery=True), rates, exact_entry="dead")
    yield model, sj.Panel(visits), {"cluster": "id"}
    yield sj.Logistic(f"ill ~ {terms}"), visits.assign(ill=visits["state"] == "ill"), {}
    stays = sj.simulate_bouts({"a->b": 1.0, "b->a": 2.0}, 200, n_bouts=12, seed=1).to_frame()
    stays = with_sites(stays).assign(age=lambda f: f["id"] % 13, sex=lambda f: f["id"] % 2)
    yield sj.SemiMarkov("weibull", f"~ {terms}"), sj.Bouts(stays), {}


@pytest.mark.filterwarnings("ignore::sojourn.errors.SojournWarning")
@pytest.mark.parametrize(
    "terms", ["factor(site)", "age + factor(site) + age:sex", "size + factor(site) + sex"]
)
def test_fits_agree(terms, monkeypatch):
    for model, data, options in studies(terms):
        summed = model.fit(data, **options)
        kinds = {type(z) for p in summed.source.prepared.likelihood.parts for z in p.designs}
        assert IndicatorDesign in kinds
        with monkeypatch.context() as patch:
            patch.setattr(design, "_MANY_LEVELS", 10**6)
            dense = model.fit(data, **options)
        assert summed.loglik == pytest.approx(dense.loglik, abs=1e-7)
        pd.testing.assert_frame_equal(summed.table(), dense.table(), rtol=1e-3, atol=1e-5)


def test_products_of_several_blocks():
    rng = np.random.default_rng(0)
    codes = np.array([2 + rng.integers(4, size=50), 6 + rng.integers(3, size=50)], dtype=np.int32)
    blocks = IndicatorDesign(rng.normal(size=(2, 50)), codes, rng.random(9), np.zeros(9))
    whole = np.vstack([blocks.dense, (codes[:, None] == np.arange(2, 9)[:, None]).sum(axis=0)])
    whole *= blocks.scale[:, None]
    values, weights, other = rng.normal(size=(3, 50)), rng.random(50), rng.normal(size=(3, 50))
    for left, a in ((blocks, whole), (other, other)):
        for right, b in ((blocks, whole), (other, other)):
            expected = np.einsum("mn,n,in,jn->mij", values, weights, a, b)
            assert np.allclose(products(values, np.arange(3), weights, left, right), expected)
