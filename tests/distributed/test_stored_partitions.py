"""Parquet as people store it gives the answer of the same rows in memory."""

import numpy as np
import pandas as pd
import pytest

import sojourn as sj

distributed = pytest.importorskip("distributed")

MODEL = sj.MultiState(
    sj.illness_death(recovery=True), {"well->ill": "~ sex + year"}, exact_entry="dead"
)


@pytest.fixture(scope="module")
def rows():
    rows = sj.demo_panel(200).table.frame.reset_index(drop=True).astype({"state": str, "sex": str})
    return rows.assign(year=2000 + rows["id"] % 4)


def by_year(rows, folder):
    rows.to_parquet(folder, partition_cols=["year"])
    return rows


def indexed(rows, folder):
    rows.set_index(["id", "time"]).to_parquet(folder / "a.parquet")
    return rows


def dated(rows, folder):
    days = pd.Timestamp("2015-01-01") + pd.to_timedelta(
        (rows["time"] * 365 + rows["id"]).round(), "D"
    )
    rows.assign(time=days.dt.date).to_parquet(folder / "a.parquet")
    return rows.assign(time=days)


def with_words(rows, folder):
    rows.assign(sex=rows["sex"].mask(rows["id"] % 7 == 0, "NA")).to_parquet(folder / "a.parquet")
    return rows[rows["id"] % 7 > 0]


def in_two_waves(rows, folder):
    """The later file lacks a column, and spells its ids otherwise."""
    early, late = rows[rows["time"] < 3], rows[rows["time"] >= 3]
    early.astype({"id": str}).to_parquet(folder / "0.parquet", index=False)
    late.astype({"id": float}).astype({"id": str}).drop(columns="sex").to_parquet(
        folder / "1.parquet", index=False
    )
    return rows


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("store", [by_year, indexed, dated, with_words, in_two_waves])
def test_the_fit_is_that_in_memory(rows, tmp_path, store):
    right = MODEL.fit(sj.Panel(store(rows, tmp_path)))
    for panel in sj.PartitionedPanel(tmp_path, partitions=2), sj.read_panel(tmp_path):
        assert MODEL.loglik(panel, right.params) == pytest.approx(right.loglik, abs=1e-8)


def test_an_error_names_the_same_row(rows, tmp_path):
    rows.assign(time=rows["time"].astype(str).mask(rows.index == 500, "soon")).to_parquet(
        tmp_path / "a.parquet"
    )
    for read in (sj.read_panel, sj.PartitionedPanel):
        with pytest.raises(sj.DataError, match="'soon' at row 501"):
            read(tmp_path / "a.parquet")


def test_a_finished_fit_needs_no_workers(rows, tmp_path):
    rows.to_parquet(tmp_path / "a.parquet")
    options = {"dashboard_address": None, "local_directory": tmp_path, "set_as_default": False}
    with distributed.Client(processes=False, n_workers=1, **options) as client:
        fit = MODEL.fit(sj.PartitionedPanel(tmp_path / "a.parquet", client=client))
    fit.save(tmp_path / "fit.json")
    assert "well->ill" in fit.with_limits("adjusted").summary()
    question = {"times": 3, "start": "well", "newdata": rows[["sex", "year"]][:1]}
    got, right = (own.predict(**question)["upper"] for own in (fit, MODEL.fit(sj.Panel(rows))))
    np.testing.assert_allclose(got, right, atol=1e-5)
    with pytest.raises(sj.SojournError, match="shut down"):
        fit.confint(method="profile")
