"""Fits on a real cluster of worker processes on loopback equal those in memory."""

import itertools
import json
import os
import signal

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import sojourn as sj
from sojourn.cli import main
from sojourn.distributed.likelihood import RemoteLikelihood
from sojourn.results.source import Options

distributed = pytest.importorskip("distributed")
dd = pytest.importorskip("dask.dataframe")

TRANSITIONS = sj.illness_death(recovery=True)
MODEL = sj.MultiState(TRANSITIONS, "~ age + sex", exact_entry="dead")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "silence_logs": 50}
    # The data are several times the memory limit, which here counts only the data held.
    watchers = {f"distributed.worker.memory.{x}": False for x in ("spill", "pause", "terminate")}
    options["memory_limit"] = "300kB"
    with (
        pytest.importorskip("dask").config.set(watchers),
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def frame():
    """Shuffled, so that every subject straddles partitions, with a level that few have."""
    frame = sj.demo_panel(3000).table.frame.astype({"state": str})
    frame = frame.assign(w=1 + frame["id"] % 3, clinic="c" + (frame["id"] % 40).astype(str))
    frame["site"] = np.where(frame["id"] <= 3, "a rare one", np.where(frame["id"] % 2, "b", "c"))
    return frame.sample(frac=1, random_state=0, ignore_index=True)


@pytest.fixture(scope="module")
def panel(client, frame):
    return sj.PartitionedPanel(dd.from_pandas(frame, npartitions=5), client=client, partitions=4)


def assert_same(fit, expected):
    assert (fit.n_subjects, fit.n_obs) == (expected.n_subjects, expected.n_obs)
    assert fit.loglik == pytest.approx(expected.loglik, abs=1e-8)
    pd.testing.assert_series_equal(fit.params, expected.params, rtol=0, atol=1e-8)
    pd.testing.assert_series_equal(fit.se, expected.se, rtol=0, atol=1e-8)


def test_levels_and_knots_are_agreed(panel, frame):
    formulas = {"well->ill": "~ cr(age, df=3) + sex", "ill->well": "~ poly(age, 2)"}
    model = sj.MultiState(TRANSITIONS, formulas | {"ill->dead": "~ factor(w)"}, exact_entry="dead")
    assert_same(model.fit(panel), model.fit(sj.Panel(frame)))
    sparse = sj.MultiState(TRANSITIONS, {"well->ill": "~ site"})
    start = dict.fromkeys(sparse.prepare(sj.Panel(frame), Options()).likelihood.layout.keys, -1.0)
    assert sparse.loglik(panel, start) == pytest.approx(
        sparse.loglik(sj.Panel(frame), start), abs=1e-8
    )


@pytest.mark.parametrize(
    "options",
    [{"weights": sj.Sampling("w")}, {"weights": sj.Frequency("w"), "cluster": "clinic"}],
    ids=["sampling weights", "counts and clusters"],
)
def test_options(panel, frame, options):
    assert_same(MODEL.fit(panel, **options), MODEL.fit(sj.Panel(frame), **options))


def test_faults_and_dropped_rows_are_reported(client, panel, frame):
    with pytest.raises(sj.DataError, match=r"'ill' to 'well'.*subject"):
        sj.MultiState(sj.illness_death()).fit(panel)
    gaps = frame.assign(state=frame["state"].mask(frame.index < 50))
    with pytest.warns(sj.SojournWarning, match="Left out 50 rows with no state"):
        MODEL.fit(sj.PartitionedPanel(dd.from_pandas(gaps, 3), client=client, partitions=3))


def test_parquet_with_dates_streams_without_a_cluster(frame, tmp_path):
    days = pd.to_timedelta(frame["time"] * 365 + frame["id"], unit="D")
    dated = frame.assign(time=pd.Timestamp("2001-01-01") + days)
    dated.to_parquet(tmp_path / "visits.parquet", row_group_size=5000)
    model = sj.MultiState(TRANSITIONS, "~ time", exact_entry="dead")
    fit = model.fit(sj.PartitionedPanel(tmp_path / "visits.parquet", partitions=3))
    assert_same(fit, model.fit(sj.Panel(dated)))
    assert fit.notes == model.fit(sj.Panel(dated)).notes


def test_data_beyond_the_memory_limit_wait_on_disk(client, panel, frame):
    assert_same(MODEL.fit(panel), MODEL.fit(sj.Panel(frame)))
    spilled = client.run(lambda dask_worker: dask_worker.data.spilled_total.memory)
    assert sum(spilled.values()) > 2 * 300_000


def test_the_command_takes_a_scheduler(client, frame, tmp_path):
    frame.to_parquet(tmp_path / "visits.parquet")
    arguments = ["fit", str(tmp_path / "visits.parquet"), "--scheduler", client.scheduler.address]
    arguments += ["--transitions", ",".join(TRANSITIONS), "--json"]
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    expected = sj.MultiState(TRANSITIONS).fit(sj.Panel(frame))
    assert json.loads(result.stdout)["loglik"] == pytest.approx(expected.loglik, abs=1e-8)


def test_replicates_on_a_cluster_are_those_of_one_machine(client):
    fit = MODEL.fit(sj.demo_panel(200))

    def answers():
        checks = sj.check_fit(fit, ["prevalence", "survival", "pearson"], replicates=5)
        null = pd.DataFrame([checks.pearson.details])
        folds = sj.compare([fit], folds=3)
        return fit.bootstrap(9).params, checks.prevalence, checks.survival, null, folds

    with sj.on_cluster(client), pytest.MonkeyPatch.context() as patch:
        patch.delattr("sojourn.estimation.replicating.parallel_map")  # nothing can run here
        remote = answers()
    for there, here in zip(remote, answers(), strict=True):
        pd.testing.assert_frame_equal(there, here, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    "words",
    [
        "predict fit.json --start well --times 5 --bootstrap 6 --data visits.csv",
        "check fit.json visits.csv --only prevalence --replicates 6",
    ],
)
def test_commands_send_replicates_to_a_scheduler(client, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sj.demo_panel(200).table.frame.to_csv("visits.csv", index=False)
    sj.MultiState(TRANSITIONS).fit(sj.read_panel("visits.csv")).save("fit.json")
    here = CliRunner().invoke(main, words, catch_exceptions=False)
    monkeypatch.delattr("sojourn.estimation.replicating.parallel_map")
    words += f" --scheduler {client.scheduler.address}"
    there = CliRunner().invoke(main, words, catch_exceptions=False)
    assert there.exit_code == 0
    assert there.stdout == here.stdout


def test_a_partitioned_fit_is_resampled_where_it_lies(client, panel, frame):
    # Subjects are numbered as the partitions hold them, so the frame is put in that order.
    order = pd.concat(panel.shards.gather(lambda own: own.table.frame.sort_values("id")))
    renumbered = order.assign(id=pd.factorize(order["id"])[0])
    fit, whole = MODEL.fit(panel), MODEL.fit(sj.Panel(renumbered))
    with sj.on_cluster(client):
        replicates = fit.bootstrap(2)
    pd.testing.assert_frame_equal(replicates.params, whole.bootstrap(2).params, rtol=0, atol=1e-8)
    for check in (sj.check_fit, sj.influence, sj.markov_test, sj.pearson_test):
        with pytest.raises(sj.ModelError, match=r"in partitions.*sample of the subjects"):
            check(fit)


def test_a_worker_killed_mid_fit(client, panel, frame, monkeypatch):
    victim = next(iter(client.run(os.getpid).values()))
    evaluate, calls = RemoteLikelihood.evaluate, itertools.count()

    def evaluate_and_kill(*arguments):
        if next(calls) == 2:
            os.kill(victim, signal.SIGKILL)
        return evaluate(*arguments)

    monkeypatch.setattr(RemoteLikelihood, "evaluate", evaluate_and_kill)
    assert_same(MODEL.fit(panel), MODEL.fit(sj.Panel(frame)))
    assert victim not in client.run(os.getpid).values()
