"""Many files as one study, and BORIS records that run to the end of their observation."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import sojourn as sj
from sojourn.cli import main


@pytest.fixture
def folder(saved, tmp_path):
    saved("id,time,state,sex\n1,0,a,F\n2,0,a,M\n", "wave2.csv")
    saved("Wave ten\nTIME;ID;state\n1,5;1;b\n2;2;a\n", "wave10.csv")
    saved("These are invented.", "README.txt")
    return tmp_path


def test_a_list_a_pattern_and_a_folder(folder):
    for given in (folder, str(folder / "wave*.csv"), [folder / "wave2.csv", folder / "wave10.csv"]):
        panel = sj.read_panel(given)
        assert (panel.n_subjects, panel.times.tolist()) == (2, [0, 1.5, 0, 2])
        assert panel.table.column("file").tolist() == ["wave2.csv", "wave10.csv"] * 2
        assert panel.table.where([0, 1]) == "lines 2 of wave2.csv and 3 of wave10.csv (subject 1)"
        assert "Some files lack 'sex', which is missing in their rows: wave10.csv." in panel.notes
    assert "Did not read 'README.txt' in the folder." in sj.read_panel(folder).notes


def test_the_command_takes_each(folder):
    for given in ([folder], [folder / "wave*.csv"], folder.glob("*.csv")):
        result = CliRunner().invoke(main, ["describe", *map(str, given), "--json"])
        assert json.loads(result.stdout)["visits"] == 4
    words = ["fit", str(folder), "--transitions", "a->b", "--save", str(folder / "wave2.csv")]
    assert "is an input" in CliRunner().invoke(main, words).stderr


def test_a_file_for_each_subject(saved, tmp_path):
    saved("state\nrest\nwalk\nrest\n", "hen1.csv")
    saved("state\nwalk\nwalk\n", "hen2.csv")
    panel = sj.read_panel(tmp_path, id="file", time=None)
    assert panel.transition_counts().to_numpy().tolist() == [[0, 1], [1, 1]]
    assert sj.read_bouts(tmp_path, id="file", epoch=30).length.tolist() == [30, 30, 30, 60]


def test_faults_name_their_file(folder, saved):
    with pytest.raises(sj.DataError, match="No file of data"):
        sj.read_panel(str(folder / "*.tsv"))
    saved("id,time,state\n1,soon,a\n", "wave11.csv")
    with pytest.raises(sj.DataError, match=r"'soon' at line 2 of wave11\.csv"):
        sj.read_panel(folder)
    saved("id,time\n1,3\n", "wave11.csv")
    with pytest.raises(sj.DataError, match=r"wave11\.csv\. There is no column 'state'"):
        sj.read_panel(folder)


@pytest.fixture
def exports(saved, tmp_path):
    saved(
        "Observation id,Total length,Subject,Behavior,Behavior type,Start (s),Stop (s)\n"
        "one,600,hen,feed,STATE,60,179.999\none,600,hen,walk,STATE,180,300\n",
        "one.csv",
    )
    saved(
        "Observation id,two\n\nTime,Total length,Subject,Behavior,Status\n"
        "0,300,hen,feed,START\n5,300,hen,peck,POINT\n300,300,hen,feed,STOP\n",
        "two.csv",
    )
    return tmp_path


def test_exports_of_different_releases_in_another_unit(exports):
    bouts = sj.read_bouts(exports, time_unit="minutes")
    assert bouts.records.tolist() == ["one / hen", "two / hen"]
    np.testing.assert_allclose(bouts.length, [2, 2, 5])
    assert bouts.complete.tolist() == [True, False, False]


@pytest.mark.parametrize(("unit", "size"), [(None, 1), ("minutes", 60)])
def test_records_run_to_the_end_of_their_observation(exports, unit, size):
    bouts = sj.read_bouts(exports, end="observation", gap_state="other", time_unit=unit)
    assert bouts.complete.tolist() == [True, True, True, False, False]
    budget = dict(zip(bouts.states, np.bincount(bouts.codes, bouts.length) * size, strict=True))
    assert budget == pytest.approx({"feed": 420, "walk": 120, "other": 360})
    with pytest.raises(sj.ModelError, match="gap_state"):
        sj.read_bouts(exports, end="observation")
    with pytest.raises(sj.DataError, match="stops after its record ends"):
        sj.read_bouts(exports, end=200 / size, gap_state="other", time_unit=unit)
