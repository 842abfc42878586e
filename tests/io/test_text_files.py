"""CSV and TSV as people and spreadsheets save them."""

import gzip
import json
import random
import re
import unicodedata
import warnings

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import sojourn as sj
from sojourn.cli import main
from sojourn.data.columns import numbers
from sojourn.data.table import Table
from sojourn.formulas.design import learn
from sojourn.formulas.parsing import parse
from sojourn.io.files import read_table

CLEAN = """id,time,state,income
1,0,well,1200.25
1,1.5,guéri,12300.5
2,0,well,900
2,2.25,well,
"""
SEMICOLONS = CLEAN.replace(",", ";")
COMMAS = SEMICOLONS.replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)


def assert_clean(panel):
    assert [str(name) for name in panel.subjects[panel.subject]] == ["1", "1", "2", "2"]
    assert panel.times.tolist() == [0, 1.5, 0, 2.25]
    assert [panel.states[code] for code in panel.codes] == ["well", "guéri", "well", "well"]
    np.testing.assert_array_equal(panel.table.column("income"), [1200.25, 12300.5, 900, np.nan])


FORMS = {
    "clean": CLEAN,
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.strip(),
    "blank rows": CLEAN.replace("\n2", "\n\n   \n,,,\n2") + ",,,\n\n",
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows-1252": COMMAS.encode("cp1252"),
    "UTF-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "decimal commas": COMMAS,
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands commas": CLEAN.replace("1200.25", '"1,200.25"').replace("12300.5", '"12,300.5"'),
    "thousands points": COMMAS.replace("1200", "1.200").replace("12300", "12.300"),
    "thousands spaces": COMMAS.replace("1200", "1\xa0200").replace("12300", "12\u202f300"),
    "exponents": CLEAN.replace("900", "9.0E+02"),
    "wide digits": CLEAN.replace("900", "\uff19\uff10\uff10"),
    "ids with decimals": CLEAN.replace("\n1,", "\n1.0,", 1),
    "ids with decimal commas": COMMAS.replace("\n1;", "\n1,00;"),
    "all quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "padded": CLEAN.replace(",", " , "),
    "padded at line ends": CLEAN.replace("\n", " \n"),
    "no-break padding": CLEAN.replace("well", "well\xa0", 1),
    "NUL padding": CLEAN.replace("well", "well\0", 1),
    "header in capitals": HEADER.upper() + "\n" + BODY,
    "title rows": 'Visits, by id\n\n"Exported\nin May",2020\n,,,\n' + CLEAN,
    "title with a lone quote inside": 'The 5" cohort\n' + CLEAN,
    "separator line": "sep=;\r\n" + COMMAS,
    "empty last column": CLEAN.replace("\n", ",\n"),
    "delimiter after each row": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "row names": "\n".join(f"{i or ''},{line}" for i, line in enumerate(CLEAN.splitlines())),
    **{
        f"missing as {word}": CLEAN.replace("well,\n", f"well,{word}\n")
        for word in ["NA", "n/a", "NaN", "NULL", ".", "-", "?", "na", " "]
    },
}


@pytest.mark.parametrize("form", FORMS)
def test_each_saved_form_gives_the_clean_result(saved, form):
    assert_clean(sj.read_panel(saved(FORMS[form])))


@pytest.mark.parametrize(
    "form", ["decimal commas", "tabs", "title rows", "separator line", "row names", "UTF-16"]
)
def test_the_header_is_found_with_no_names_to_go_by(saved, form):
    assert_clean(sj.Panel(read_table(saved(FORMS[form]))))


def test_compressed(saved):
    assert_clean(sj.read_panel(saved(gzip.compress(CLEAN.encode()), "visits.CSV.GZ")))


@pytest.mark.parametrize("word", ["décédé", "Bé", "año", "død", "naïve", "€5", "µg", "£", "São"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_a_short_file_with_one_accent(saved, word, encoding):
    frame = read_table(saved(f"id;state\r\n1;well\r\n2;{word}\r\n".encode(encoding)))
    assert frame["state"].tolist() == ["well", word]


def test_an_accent_far_down_the_file(saved):
    text = "id,state\n" + "1,well\n" * 200_000 + "2,guéri\n"
    assert read_table(saved(text))["state"].iloc[-1] == "guéri"
    windows = saved(text.encode("cp1252"))
    assert read_table(windows)["state"].iloc[-1] == "guéri"


@pytest.mark.parametrize("shift", range(3))
def test_a_letter_across_the_end_of_the_first_megabyte(saved, shift):
    text = "state" + "s" * shift + "\n" + ("病" * 500 + "\n") * 750
    assert set(read_table(saved(text)).iloc[:, 0]) == {"病" * 500}


def test_another_code_page_is_named(saved):
    path = saved(CLEAN.replace("guéri", "болен").encode("cp1251"))
    assert "name the encoding" in sj.read_panel(path).notes[0]
    assert "болен" in sj.read_panel(path, encoding="cp1251").states


@pytest.mark.parametrize(
    "states", [["None", "T"], ["TRUE", "false"], ["+", "-"], ["01", "1"], ["1.1", "1.10"]]
)
def test_labels_stay_as_written(saved, states):
    text = "id,time,state\n01,0,{0}\n01,1,{1}\n1,0,{0}\n1,1,{1}\n".format(*states)
    panel = sj.read_panel(saved(text))
    assert sorted(panel.states) == sorted(states)
    assert sorted(panel.subjects) == ["01", "1"]


@pytest.mark.parametrize(
    ("first", "last"),
    [("1", "01"), ("1", "TRUE"), ("9007199254740992", "9007199254740993"), ("1000", "1e3")],
)
def test_ids_that_differ_only_far_down_the_file(saved, first, last):
    rows = [f"{first},{time},a\n" for time in range(1200)] + [",0,a\n", f"{last},0,a\n"]
    assert sj.read_panel(saved("id,time,state\n" + "".join(rows))).n_subjects == 2


def test_types_that_change_far_down_a_large_file(saved):
    rows = "1,1.50,5\n" * 700_000 + "x,y,6\n" * 300_000
    frame = read_table(saved("a,b,c\n" + rows))
    assert frame.iloc[[0, -1]].to_numpy().tolist() == [["1", "1.50", 5], ["x", "y", 6]]


@pytest.mark.parametrize("delimiter", [",", ", ", " ", "\t"])
def test_a_leading_zero_after_any_delimiter(saved, delimiter):
    path = saved("n,site\n1,01\n2,1\n".replace(",", delimiter))
    assert read_table(path, columns=["n", "site"])["site"].tolist() == ["01", "1"]


def test_codes_stay_text_in_any_column(saved):
    frame = read_table(saved("site,flag,card,n\n01,TRUE,9007199254740993,1\n1,FALSE,,2\n"))
    assert frame.iloc[0].tolist() == ["01", "TRUE", "9007199254740993", 1]


def test_a_stray_word_among_numbers_is_an_error_with_its_line(saved):
    rows = [f"{i},{'about 50' if i == 1500 else i / 7}\n" for i in range(2000)]
    table = Table(read_table(saved("title\nid,age\n" + "".join(rows))))
    with pytest.raises(sj.DataError, match="'about 50' at line 1503"):
        learn(parse("~ age"), table)


def test_line_numbers_count_titles_blanks_and_quoted_breaks(saved):
    path = saved('Title\n\nid,note\n1,"a\nb"\n\n2,c\n')
    frame = read_table(
        path, columns=["id"], prepare=lambda rows, above, _: rows.assign(above=str(above))
    )
    assert frame.index.tolist() == [4, 7]
    assert frame["note"].tolist() == ["a\nb", "c"]
    assert set(frame["above"]) == {str([["Title"], []])}


def test_all_text_below_a_preamble(saved):
    path = saved("Time offset,0.0\nTime,Behaviour\n1.50,007\n")
    frame = read_table(path, columns=["time", ("behavior", "behaviour")], text=True)
    assert frame.to_numpy().tolist() == [["1.50", "007"]]


@pytest.mark.parametrize(
    ("cell", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)]
)
def test_a_number_that_reads_two_ways(saved, cell, point, comma):
    path = saved(f"id;time;state;x\n1;0;a;7\n1;1;b;{cell}\n")
    table = sj.read_panel(path).table  # refused only if used
    with pytest.raises(sj.DataError, match=r"line 3.*decimal="):
        learn(parse("~ x"), table)
    assert read_table(path, decimal=".")["x"].tolist() == [7, point]
    assert read_table(path, decimal=",")["x"].tolist() == [7, comma]
    settled = saved(f"x;y\n{cell};0,5\n")
    assert read_table(settled)["x"].tolist() == [comma]


def test_both_decimal_marks_in_one_column(saved):
    table = Table(read_table(saved("id;x\n1;0.5\n2;1.5\n3;2,5\n")))
    with pytest.raises(sj.DataError, match="'2,5' at line 4"):
        numbers(table, "x")


def test_own_missing_codes(saved):
    path = saved("id,region,age,bmi\n1,NA,-99,-99.0\n2,unknown,50,20.5\n")
    frame = read_table(path, missing=[-99, "unknown"], not_missing="NA")
    assert frame.isna().to_numpy().tolist() == [[0, 0, 1, 1], [0, 1, 0, 0]]


def test_a_row_of_totals_is_left_out_aloud(saved):
    with pytest.warns(sj.SojournWarning, match="line 6"):
        assert_clean(sj.read_panel(saved(CLEAN + "Total,3.75,,14400.75\n")))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("\n,,\n", "empty"),
        (HEADER + "\n", "no rows"),
        (CLEAN.replace("state", "stage"), "no column 'state'.*'stage'"),
        (CLEAN.replace("income", "time"), "Two columns"),
        (CLEAN.replace("1.5", "1,5"), "Line 3 has more cells"),
        ("title\n" + CLEAN + "3,0,a,1\n" * 1100 + "3,1,5,a,1\n", "Line 1107 has more cells"),
        (CLEAN.replace("2,0,well", '2,0,"well'), "line 4 is never closed"),
        (CLEAN.replace("1.5", "soon"), "'soon' at line 3"),
        (CLEAN.replace("1.5", "inf"), "'inf' at line 3"),
        (CLEAN.replace("1.5", "1²"), "'1²' at line 3"),
        (HEADER + "\n,years,,EUR\n" + BODY, "'years' at line 2"),
        (b"PK\x03\x04" + bytes(range(256)) * 4, "does not look like text"),
    ],
    ids=range(13),
)
def test_refusals_name_the_cause(saved, content, message):
    with pytest.raises(sj.DataError, match=message):
        sj.read_panel(saved(content))


@pytest.mark.parametrize(
    "option",
    [
        {"encoding": "x"},
        {"encoding": "utf-32"},
        {"delimiter": ";;"},
        {"decimal": "x"},
        {"sheet": 1},
    ],
)
def test_bad_options(saved, option):
    with pytest.raises(sj.SojournError):
        read_table(saved(CLEAN), **option)


def test_no_file(tmp_path):
    for path in (tmp_path, tmp_path / "absent.csv", pd.DataFrame()):
        with pytest.raises(sj.DataError):
            read_table(path)


def test_flags_settle_a_file(saved):
    path = str(saved("id;time;state\n1;03/04/2020;a\n1;04/04/2020;b\n1;05/04/2020;lost\n"))
    refused = CliRunner().invoke(main, ["describe", path])
    assert refused.exit_code == 1
    assert "--dates dmy or --dates mdy" in refused.stderr
    flags = ["--dates", "dmy", "--time-unit", "days", "--missing", "lost", "--json"]
    result = json.loads(CliRunner().invoke(main, ["describe", path, *flags]).stdout)
    assert (result["visits"], result["tables"]["Spacing"][1]["max"]) == (2, 1)


def test_damaged_text_is_read_or_refused(saved):
    rng = random.Random(0)
    pieces = [bytes([sign]) for sign in b'",;\t\r\n\0 .-e0\xe9\xff\x81'] + [b"", b"NA", b"1/2/03"]
    forms = [form if isinstance(form, bytes) else form.encode() for form in FORMS.values()]
    read = 0
    for _ in range(200):
        data = rng.choice(forms)
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data) + 1)
            data = data[:at] + rng.choice(pieces) + data[at + rng.choice([0, 0, 1, 9]) :]
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            warnings.simplefilter("ignore", sj.SojournWarning)
            try:
                read += len(read_table(saved(data), short_rows=True)) > 0
                sj.read_panel(saved(data)).describe()
            except sj.SojournError:
                continue
    assert read > 100


def test_ids_that_are_plain_integers_come_back_as_numbers(tmp_path):
    (tmp_path / "a.csv").write_text("id,time,state\n1,0,+1\n1,1,1\n2,0,-1\n")
    panel = sj.read_panel(tmp_path / "a.csv")
    assert (panel.subjects.tolist(), panel.states) == ([1, 2], ("-1", "1"))
