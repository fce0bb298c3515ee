"""Event records as NONMEM takes them, and covariates that change."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import mmdode_lib as md

CLEAN = (
    "ID,TIME,DV,AMT,EVID,ADDL,II,WT\n1,0,.,100,1,2,12,70\n1,5,3.5,.,0,.,.,70\n1,30,2,.,0,.,.,72\n"
)


@pytest.fixture
def read(tmp_path):
    def read(text, covariates="WT", **options):
        (path := tmp_path / "records.csv").write_text(text)
        return md.Data.nonmem(path, covariates, **options)

    return read


def test_additional_doses_get_rows_of_their_own(read):
    expected = {
        "individual": 1,
        "time": [0.0, 5, 12, 24, 30],
        "DV": [np.nan, 3.5, np.nan, np.nan, 2],
        "WT": [70.0, 70, 70, 70, 72],
        "AMT": [100, np.nan, 100, 100, np.nan],
    }
    assert_frame_equal(read(CLEAN).to_frame(), pd.DataFrame(expected))


@pytest.mark.parametrize(
    "text",
    [
        "@" + CLEAN,
        "#" + CLEAN.lower(),
        "@ " + CLEAN.replace(",", "  "),
        "# study 7, cleaned\n" + CLEAN.replace("1,5,", "# 1,4,9,.,0,.,.,70\n1,5,"),
        "C," + CLEAN.replace("\n1,", "\n.,1,") + "C,1,31,9,.,0,.,.,72\n",
        CLEAN.replace("EVID", "MDV"),
        CLEAN.replace("3.5,.,0,.,.,70", "3.5,0,0,0,0,."),
        CLEAN.replace(",2,12,", ",99999,12,"),
    ],
)
def test_as_people_write_them(read, text):
    assert_frame_equal(read(text).to_frame(), read(CLEAN).to_frame())


@pytest.mark.parametrize("column", ["DVID", "CMT"])
def test_outputs_are_told_apart(read, column):
    data = read(f"ID,TIME,DV,AMT,{column}\n1,0,0,9,1\n1,1,5,0,2\n1,1,7,0,3\n1,2,4,0,2\n", ())
    assert data.outputs == ("2", "3")
    np.testing.assert_equal(data.values, [[5, 7], [4, np.nan]])


def test_the_clock_may_start_again_at_a_reset(read):
    text = "ID,TIME,DV,AMT,EVID,ADDL,II\n1,0,.,5,1,9,60\n1,24,1,.,0,.,.\n1,0,.,7,4,.,.\n1,24,2,.,0,.,.\n"
    frame = read(text, ()).to_frame()
    assert frame.time.tolist() == [0, 24, 60, 100, 124]
    assert frame.EVID.dropna().tolist() == [1, 1, 4]


@pytest.mark.parametrize(
    ("titles", "cells", "message"),
    [
        ("AMT,SS,II", "100,2,12", "'SS': '2' is not supported"),
        ("AMT,SS,RATE", "0,1,10", "constant infusion"),
        ("AMT,SS", "100,1", "needs an II"),
        ("AMT,ADDL", "100,3", "needs an II"),
        ("AMT,ADDL,II", "100,1.5,12", "not a number of doses"),
        ("AMT,RATE", "100,-1", "'RATE': '-1' is not supported"),
        ("AMT,CMT", "100,-2", "CMT counts from 1"),
        ("AMT,EVID", "100,5", "'EVID': '5' is not supported"),
        ("AMT,EVID", "100,3", "EVID is not 1"),
        ("DOSE,EVID", "100,1", "needs a column AMT"),
        ("AMT,DUR", "100,2", "'DUR'.*RATE"),
        ("AMT", "-5", "negative dose"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(read, titles, cells, message):
    with pytest.raises(ValueError, match=f"Row 2.*{message}"):
        read(f"ID,TIME,DV,{titles}\n1,0,.,{cells}\n1,1,4{',0' * len(titles.split(','))}\n", ())


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,5,3,0,1\n2,1,4,0,1\n1,1,6,0,1\n", "goes back in time"),
        ("1,0,3,50,1\n1,1,4,0,1\n", "a dose in a row with a measurement"),
        ("1,1,3,0,1\n1,1,4,0,2\n", "differs from a later row"),
        ("1,1,3,0,M\n", r"pd.get_dummies\(table, columns=\['WT'\], drop_first=True\)"),
    ],
)
def test_what_is_ambiguous_is_refused(read, rows, message):
    with pytest.raises(ValueError, match=message):
        read("ID,TIME,DV,AMT,WT\n" + rows)


def test_a_covariate_is_carried_forward_in_any_order_of_rows():
    rows = [(1, 0, 1, np.nan), (1, 1, 2, 70), (1, 2, np.nan, 75), (1, 3, 3, np.nan), (2, 1, 4, 60)]
    table = pd.DataFrame(rows, columns=["id", "t", "y", "weight"])
    for each in table, table[::-1]:
        data = md.Data.long(each, id="id", time="t", values="y", covariates="weight")
        assert data.to_frame().weight.tolist() == [70, 70, 75, 75, 60] and not data.dropped
        assert data.select(individuals=2).changing == []


def test_the_tidy_table_reads_back(read):
    rows = "1,0,.,5,1,2,0,1,12\n1,3,1,.,0,.,.,.,.\n1,9,.,7,4,1,3.5,0,0\n1,11,.,0,3,.,.,.,.\n1,12,2,.,0,.,.,.,.\n"
    frame = read("ID,TIME,DV,AMT,EVID,CMT,RATE,SS,II\n" + rows, ()).to_frame()
    assert_frame_equal(md.Data.nonmem(frame.rename(columns={"individual": "ID"})).to_frame(), frame)


def test_a_header_alone_is_refused(read):
    with pytest.raises(ValueError, match="no measurement"):
        read(CLEAN.splitlines()[0])
