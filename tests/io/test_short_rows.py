"""Rows with too few cells: empty ones left off the end, or one lost on the way."""

import itertools
import random

import pandas as pd
import pytest

import sojourn as sj

KINDS = {
    "age": ["50", "61", "7.5"],
    "state": ["well", "ill"],
    "smoker": ["yes", "no"],
    "died": ["no", "no", "no", "yes"],
    "day": ["2020-01-31", "2021-12-01"],
    "note": ["moved away", "seen at 3", "phoned", "", "", ""],
}


@pytest.fixture
def read(saved):
    return lambda text, **how: sj.read_table(saved(text), **how)


def test_empty_cells_left_off_the_end(read):
    full = "id,state,age,note\n1,a,50,\n2,b,61,moved\n3,a,72,\n"
    short = full.replace(",\n", "\n")
    with pytest.warns(sj.SojournWarning, match="2 rows with too few cells.* lines 2 and 4"):
        pd.testing.assert_frame_equal(read(short), read(full))
    pd.testing.assert_frame_equal(read(short, short_rows=True), read(full))


DOUBTFUL = {
    "a later column of numbers": "id,age,bmi\n1,20\n2,50,21\n",
    "a later column that shares a word": "id,smoker,died\n1,yes\n2,yes,no\n3,no,no\n",
    "a later column that is empty": "id,age,age_at_death\n1,80\n2,50,\n",
    "a heading too many": "id,age,bmi\n1,20\n2,21\n",
    "a value like none in its column": "id,age,note\n1,phoned\n2,50,moved\n",
    "a cut last line": "id,age,note\n1,50,moved\n2,6",
}


@pytest.mark.parametrize("case", DOUBTFUL)
def test_refused_if_in_doubt(read, case):
    with pytest.raises(sj.DataError, match="fewer cells"):
        read(DOUBTFUL[case])


@pytest.mark.parametrize("delimiter", ",;")
def test_no_lost_cell_moves_a_value(read, delimiter):
    rng = random.Random(0)
    for names in itertools.permutations(KINDS, 3):
        rows = [[str(i), *(rng.choice(KINDS[name]) for name in names)] for i in range(12)]
        row = rng.choice([row for row in rows if row[-1]])
        del row[rng.randint(1, 2)]
        lines = [delimiter.join(row).rstrip(delimiter) for row in [["id", *names], *rows]]
        with pytest.raises(sj.DataError, match="fewer cells"):
            read("\n".join(lines), columns=["id", *names])
