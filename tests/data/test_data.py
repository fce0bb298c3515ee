"""Data from arrays, and from tables as people save them."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import mmdode_lib as md

CLEAN = "id,time,conc,weight,dose\nb,0,,70.5,4\nb,0.5,1.25,70.5,\nb,2,3.5,70.5,\na 1,0,,61,5\na 1,1.5,2.125,61,\n"
NAMES = {"id": "id", "time": "time", "values": "conc", "covariates": ["weight"], "dose": "dose"}
HEADER, *ROWS = CLEAN.splitlines()
VARIANTS = {
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": "\n".join(
        ",".join(f'"{cell.replace(".", ",")}"' for cell in line.split(","))
        for line in CLEAN.splitlines()
    ),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "case and spaces": "\n".join(
        [" ID , Time,CONC ,Weight,Dose", *(r.replace(",", ", ") for r in ROWS)]
    ),
    "empty rows": "\n\n" + CLEAN.replace("\na 1,0", "\n,,,,\n\na 1,0") + "\n\n",
    "title": 'Study 7: conc against time, by id, "weight and dose\nsite A;2024\n\n' + CLEAN,
    "missing marks": CLEAN.replace(",,", ",.,").replace(",\n", ",NA\n"),
    "any order": "\n".join([HEADER, *ROWS[::-1]]),
    "covariate once": CLEAN.replace("1.25,70.5", "1.25,").replace("3.5,70.5", "3.5,"),
    "row names and notes": "\n".join(
        [f",{HEADER},note", *(f"{i},{r},µg" for i, r in enumerate(ROWS))]
    ),
}


def test_a_long_table_becomes_the_tidy_one(save):
    frame = md.Data.long(save(CLEAN), **NAMES).to_frame()
    assert list(frame) == ["individual", "time", "conc", "weight", "dose"]
    assert frame.fillna(-1).to_numpy().tolist() == [
        ["a 1", 0, -1, 61, 5], ["a 1", 1.5, 2.125, 61, -1],
        ["b", 0, -1, 70.5, 4], ["b", 0.5, 1.25, 70.5, -1], ["b", 2, 3.5, 70.5, -1],
    ]  # fmt: skip


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_messy_file_gives_the_same_data(save, variant):
    clean = md.Data.long(save(CLEAN), **NAMES).to_frame()
    assert_frame_equal(md.Data.long(save(VARIANTS[variant]), **NAMES).to_frame(), clean)


def test_workbooks_and_frames_give_the_same_data(save, tmp_path):
    table, book = pd.read_csv(save(CLEAN)), tmp_path / "book.xlsx"
    with pd.ExcelWriter(book) as writer:
        pd.DataFrame([["Notes on the study"]]).to_excel(
            writer, sheet_name="notes", header=False, index=False
        )
        pd.DataFrame([["Study 7"]]).to_excel(writer, sheet_name="data", header=False, index=False)
        table.to_excel(writer, sheet_name="data", startrow=2, startcol=1, index=False)
    clean = md.Data.long(save(CLEAN), **NAMES).to_frame()
    for source in book, table, table.set_index("id"), table.convert_dtypes(), table.astype(object):
        assert_frame_equal(md.Data.long(source, **NAMES).to_frame(), clean)
    with pd.ExcelWriter(book, mode="a") as writer:
        table.to_excel(writer, sheet_name="again")
    with pytest.raises(ValueError, match="'data', 'again'.*sheet="):
        md.Data.long(book, **NAMES)
    assert_frame_equal(md.Data.long(book, sheet="again", **NAMES).to_frame(), clean)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1.25", "<0.1", "Row 3, column 'conc': '<0.1' is censored"),
        ("3.5", "high", "Row 4, column 'conc': 'high' is not a number"),
        ("3.5", "inf", "Row 4, column 'conc': 'inf' is infinite"),
        ("3.5", '"3,5"', "Row 3, column 'time': '0.5' has a point"),
        ("61", "heavy", "Row 5, column 'weight'.*get_dummies"),
        ("b,2,", "b,,", "Row 4, column 'time'.*no time"),
        ("b,2,", ",2,", "Row 4, column 'id'.*no id"),
        ("b,2,", "Total,2,", "'Total' looks like a summary"),
        ("conc", "concn", "no column 'conc'.*mean 'concn'"),
        ("dose\n", "dose,conc\n", "Columns \\[3, 6\\]"),
        ("3.5,70.5,", "3,5,70.5,", "Expected 5 fields in line 4"),
        (CLEAN, "", "empty"),
        (CLEAN, HEADER, "no measurement"),
    ],
)
def test_an_ambiguous_cell_is_refused_with_its_place(save, old, new, message):
    with pytest.raises(ValueError, match=message):
        md.Data.long(save(CLEAN.replace(old, new)), **NAMES)


def test_a_comma_that_may_group_thousands_needs_a_word(save):
    path = save("t;y\n1;1,250\n2;12,500\n")
    with pytest.raises(ValueError, match="Row 2, column 'y'.*thousands"):
        md.Data.long(path, time="t", values="y")
    assert md.Data.long(path, time="t", values="y", decimal=",").values.ravel().tolist() == [
        1.25,
        12.5,
    ]


def test_a_typeset_minus_is_a_minus(save):
    assert md.Data.long(save("t,y\n1,−2.5\n"), time="t", values="y").values.item() == -2.5


def test_another_encoding_is_named(save):
    path = save("t,µg\n1,2\n", "cp1252")
    with pytest.raises(ValueError, match="not utf-8.*encoding="):
        md.Data.long(path, time="t", values="µg")
    assert md.Data.long(path, time="t", values="µg", encoding="cp1252").outputs == ("µg",)


def test_text_ids_stay_text_and_replicates_stay(save):
    data = md.Data.long(
        save("id,t,y\n007,1,2\n7,1,3\n7,1,1\n=1+1,1,5\n"), id="id", time="t", values="y"
    )
    assert data.to_frame().to_numpy().tolist() == [
        ["007", 1, 2],
        ["7", 1, 1],
        ["7", 1, 3],
        ["=1+1", 1, 5],
    ]


def test_rows_without_ids_are_snapshots(save):
    long = md.Data.long(
        save("t,y,on\n2,5,TRUE\n1,4,false\n1,3,false\n"), time="t", values="y", covariates="on"
    )
    listed = md.Data.snapshots([(1, [4, 3], {"on": False}), (2, [5], {"on": True})])
    assert_frame_equal(long.to_frame(), listed.to_frame())


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("cell,0,1.5,3\n1,4,,6\n0,1,2,3\n", {}),
        ("Plate 2\n\ncell;0;1,5;3\n0;1;2;3\n;;;\n1;4;NA;6,0\n", {}),
        ("0,1.5,3\n1,2,3\n4,,6\n", {}),
        ("t0,t1,t2,cell\n1,2,3,0\n4,.,6,1\n", {"id": "cell", "times": [0, 1.5, 3]}),
        ("t0,t1,t2\n1,2,3\n4,.,6\n", {"times": [0, 1.5, 3]}),
        ("hours,1,0\n0,4,1\n3,6,3\n1.5,,2\n", {"individuals": "columns"}),
        ("0\t1\t4\n1,5\t2\t\n3\t3\t6\n", {"individuals": "columns"}),
        ("A title\n0,1,Hours\n1,4,0\n2,,1.5\n3,6,3\n", {"individuals": "columns", "time": "hours"}),
    ],
)
def test_wide_tables(save, text, options):
    expected = md.Data.trajectories([[1, 2, 3], [4, np.nan, 6]], [0, 1.5, 3]).to_frame()
    assert_frame_equal(md.Data.wide(save(text), **options).to_frame(), expected)


def test_a_wide_frame_may_keep_its_labels_in_the_index():
    frame = pd.DataFrame([[1.0, 2.0], [3.0, 4.0]], index=["b", "a"], columns=[0.5, 2.0])
    expected = [["a", 0.5, 3], ["a", 2, 4], ["b", 0.5, 1], ["b", 2, 2]]
    assert md.Data.wide(frame).to_frame().to_numpy().tolist() == expected
    assert md.Data.wide(frame.T, "columns").to_frame().to_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,0,day 1\na,1,2\n", "'day 1', is not a time"),
        ("id,0,1\na,1,2\na,3,4\n", "'a' appears twice"),
    ],
)
def test_an_ambiguous_wide_table_is_refused(save, text, message):
    with pytest.raises(ValueError, match=message):
        md.Data.wide(save(text))


def test_missing_values_are_kept_empty_rows_dropped_and_infinity_refused():
    y = np.random.default_rng(0).normal(size=(30, 8))
    y[3, 4], y[7] = np.nan, np.nan
    data = md.Data.trajectories(y, np.arange(8))
    assert (len(data), data.dropped, len(data.to_frame())) == (29, 1, 29 * 8 - 1)
    assert "1 empty rows dropped" in repr(data)
    y[11, 2] = np.inf
    with pytest.raises(ValueError, match=r"infinite at \[11, 2\]"):
        md.Data.trajectories(y, np.arange(8))


def test_select_and_split(save):
    data = md.Data.long(save(CLEAN), **NAMES)
    assert data.select(individuals="b", times=slice(1, None)).to_frame()["time"].tolist() == [0, 2]
    assert data.select(weight=61).ids.tolist() == ["a 1"]
    assert data.select(times=[0.1 + 0.4]).values.tolist() == [[1.25]]
    with pytest.raises(ValueError, match="no individual 'c'"):
        data.select(individuals=["c"])
    parts = pd.concat([part.to_frame() for part in data.split(1, seed=3)])
    assert_frame_equal(
        parts.sort_values(["individual", "time"], ignore_index=True), data.to_frame()
    )


def test_a_data_set_in_the_named_folder_is_checked(tmp_path, monkeypatch):
    (tmp_path / "20160427_mean_eGFP.xlsx").write_text("something else")
    monkeypatch.setenv("MMDODE_DATA", str(tmp_path))
    with pytest.raises(ValueError, match="SHA-256"):
        md.datasets.egfp()
