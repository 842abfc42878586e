"""Matrices and counts, whose files are read with no column names to go by."""

import pandas as pd
import pytest

import sojourn as sj

MATRICES = {
    "R's write.table": '"a" "b"\n"a" 30 10\n"b" 5 15\n',
    "the same with tabs": '"a"\t"b"\n"a"\t30\t10\n"b"\t5\t15\n',
    "aligned by spaces": "from   a   b\na     30  10\nb      5  15\n",
    "a title with a comma": "Moves, 2020\n,a,b\na,30,10\nb,5,15\n",
    "totals": ",a,b,Total\na,30,10,40\nb,5,15,20\n",
}


@pytest.mark.parametrize("form", MATRICES)
def test_forms_of_a_matrix(saved, form):
    matrix = sj.read_matrix(saved(MATRICES[form]))
    assert matrix.to_dict("index") == {"a": {"a": 30, "b": 10}, "b": {"a": 5, "b": 15}}


@pytest.mark.parametrize("states", ["ab", "12"])
def test_a_square_with_no_column_of_states(saved, states):
    with pytest.warns(sj.SojournWarning, match="No column names the rows"):
        matrix = sj.read_matrix(saved(",".join(states) + "\n30,10\n5,15\n"))
    assert (list(matrix.index), matrix.to_numpy().tolist()) == ([*states], [[30, 10], [5, 15]])


def test_tables_that_only_look_bare_or_totalled(saved):
    doses = sj.read_matrix(saved("dose,ill,well\n0,3,40\n10,8,31\n50,12,20\n"))
    assert list(doses.index) == ["0", "10", "50"]
    states = ["none", "some", "total"]
    disability = pd.DataFrame([[50, 9, 2], [7, 30, 6], [1, 3, 20]], states, states)
    assert sj.MarkovChain().fit(disability).states == tuple(states)


REFUSED = {
    "a wrong total": (MATRICES["totals"].replace("30", "20"), "'Total' is not the sum"),
    "a total with those lost": (",a,b,All\na,30,10,47\nb,5,15,26\n", "'All' is not the sum"),
    "no header": ("30,10,2\n5,15,4\n1,2,9\n", "not a header"),
    "a header too short": ("a,b\na,30,10\nb,5,15\n", "Line 2 has more cells"),
    "one row too long": ("from,a,b\na,30,10\nb,5,1,5\nc,1,2\n", "Line 3 has more cells"),
    "an error": (",a,b\na,30,#REF!\nb,5,15\n", "'#REF!' in 'b': line 2"),
}


@pytest.mark.filterwarnings("ignore:Read a spreadsheet's errors")
@pytest.mark.parametrize("case", REFUSED)
def test_matrices_refused(saved, case):
    text, message = REFUSED[case]
    with pytest.raises(sj.DataError, match=message):
        sj.read_matrix(saved(text))


def test_counts_need_a_header_and_keep_the_readers_notes(saved):
    with pytest.raises(sj.DataError, match="not a header"):
        sj.read_counts(saved("3\n0\n1\n"))
    counts = sj.read_counts(
        saved("Survey\nmoves,people\n0,12\n1,5\n"), count="moves", frequency="people"
    )
    assert counts.notes[0] == "Skipped 1 line of text above the header."


def test_row_names_in_a_panel(saved):
    panel = sj.read_panel(saved('"id" "time" "state"\n"1" 7 0 "a"\n"2" 7 2.5 "b c"\n'))
    assert (panel.n_subjects, panel.times.tolist(), panel.states) == (1, [0, 2.5], ("a", "b c"))
