"""One table gives one answer, whatever holds it."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest

import sojourn as sj

MOVES = ["G2<->G10", "G2->dead", "G10->dead"]
MODEL = sj.MultiState(MOVES, {"G2->G10": "~ age + site"}, exact_entry="dead")
pytestmark = pytest.mark.filterwarnings("ignore:Left out")


def study(seed):
    """Simulated visits with the usual mess, the options that read them, and the same made tidy."""
    rng = np.random.default_rng(seed)
    rates = {"G2->G10": 0.4, "G10->G2": 0.3, "G2->dead": 0.1, "G10->dead": 0.3}
    tidy = sj.ContinuousProcess(rates).simulate(
        120, range(5), start="G2", exact_entry="dead", seed=seed
    )
    who = tidy["id"].to_numpy() - 1
    tidy = tidy.assign(
        time=pd.Timestamp("2015-01-01")
        + pd.to_timedelta(np.ceil(tidy["time"] * 365) + 7 * who, "D"),
        state=tidy["state"].astype(str).mask(rng.random(len(tidy)) < 0.03),
        age=np.where(who % 17 == 0, np.nan, rng.normal(60, 8, 120).round(1)[who]),
        site=pd.Series(np.array(["c9", "c10", "Zürich"])[who % 3]).mask(who % 23 == 0),
    ).drop_duplicates(["id", "time"], keep="last")
    code, word = rng.choice([-99, 999, -9]), rng.choice(["NA", "n/a", ".", "NULL"])
    form = ["%Y-%m-%d", "%d/%m/%Y", "%Y%m%d", "%d %b %Y", None][seed % 5]
    messy = tidy.assign(
        id=[tidy["id"], "P" + tidy["id"].astype(str), tidy["id"].map("{:04}".format)][seed % 3],
        time=tidy["time"].dt.strftime(form) if form else tidy["time"],
        state=tidy["state"].fillna(str(word)) + np.where(rng.random(len(tidy)) < 0.1, " ", ""),
        age=tidy["age"].fillna(code),
        site=tidy["site"].fillna("unknown"),
    ).sample(frac=1, random_state=seed, ignore_index=True)
    return messy, {"missing": {"age": [int(code)], "*": "unknown"}}, tidy


def in_every_form(frame, folder, how):
    frame.to_csv(folder / "a.csv", index=False)
    frame.to_csv(folder / "b.csv", index=False, sep=";", decimal=",", encoding="cp1252")
    frame.to_excel(folder / "a.xlsx", index=False)
    frame.to_parquet(folder / "a.parquet", row_group_size=100)
    pyreadstat.write_dta(frame, str(folder / "a.dta"))
    pyreadstat.write_sav(frame, str(folder / "a.sav"))
    for path in sorted(folder.iterdir()):
        yield path.name, sj.read_panel(path, **how)
    (folder / "parts").mkdir()
    frame[:150].to_csv(folder / "parts/1.csv", index=False)
    frame[150:].to_csv(folder / "parts/2.csv", index=False, sep=";", decimal=",")
    yield "files", sj.read_panel(folder / "parts", **how)
    yield "pandas", sj.Panel(frame, **how)
    yield "pandas on Arrow", sj.Panel(frame.convert_dtypes(dtype_backend="pyarrow"), **how)
    yield "objects", sj.Panel(frame.astype(object), **how)
    yield "polars", sj.Panel(pl.from_pandas(frame), **how)
    yield "Arrow", sj.Panel(pa.Table.from_pandas(frame), **how)
    yield "partitions", sj.PartitionedPanel(folder / "a.parquet", partitions=2, **how)


@pytest.mark.parametrize("seed", range(5))
def test_a_study_gives_the_tidy_fit(tmp_path, seed):
    messy, how, tidy = study(seed)
    right = MODEL.fit(sj.Panel(tidy))
    assert "G2->G10:site[c10]" in right.params
    for form, panel in in_every_form(messy, tmp_path, how):
        assert MODEL.loglik(panel, right.params) == pytest.approx(right.loglik, abs=1e-8), form


def test_an_undeclared_code_is_refused_in_every_form(tmp_path):
    messy = study(0)[0]
    for _, panel in in_every_form(messy, tmp_path, {"missing": "unknown"}):
        with pytest.raises(sj.DataError, match=r"'age' has -?9+ at (line|row)"):
            MODEL.fit(panel)


def test_an_ordered_factor_keeps_its_reference():
    arm = pd.Categorical(["placebo", "drug"] * 6, ["placebo", "drug"], ordered=True)
    frame = pd.DataFrame({"arm": arm, "y": [0, 0, 0, 1, 1, 1] * 2})
    table = pa.Table.from_pandas(frame)
    enum = pl.from_pandas(frame.astype({"arm": str})).cast({"arm": pl.Enum(["placebo", "drug"])})
    for data in (frame, table, table.to_pandas(types_mapper=pd.ArrowDtype), enum):
        assert sj.Logistic("y ~ arm").fit(data).params["arm[drug]"] == pytest.approx(np.log(4))


def test_columns_that_no_model_uses_break_nothing(tmp_path):
    frame = pl.DataFrame({"id": [1, 1, 2, 2], "time": [0.0, 1, 0, 2], "state": list("abaa")})
    frame = frame.with_columns(
        record=pl.struct("id", "time"),
        several=pl.concat_list("id", "id"),
        raw=pl.lit(b"\xff"),
        nothing=None,
    )
    frame.write_parquet(tmp_path / "a.parquet")
    how = {"missing": -9}
    panels = (
        sj.Panel(frame, **how),
        sj.Panel(frame.to_arrow()),
        sj.read_panel(tmp_path / "a.parquet", **how),
    )
    for panel in (*panels, sj.PartitionedPanel(tmp_path / "a.parquet")):
        # The maximum of log(1 - exp(-q)) - 2q.
        assert np.exp(sj.MultiState("a->b").fit(panel).params.iloc[0]) == pytest.approx(np.log(1.5))
    assert len(panels[0].describe().tables["Covariates"]) == 4
    assert len(sj.Bouts(frame, time="time", end=3)) == 3
