"""Times, numbers and layouts as instruments, R and spreadsheets write them."""

import datetime as dt
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import shared
from pandas.testing import assert_frame_equal
from pytest import approx

import mmdode_lib as md

NAMES = {"id": "id", "time": "time", "values": "conc"}
WIDE = md.Data.trajectories([[1, 2, 3], [4, 5, 6]], [0, 0.5, 26]).to_frame().iloc[:, 1:]


def rows(source, **options):
    return md.Data.long(source, **NAMES | options).to_frame().to_numpy().tolist()


def assert_is_the_wide_table(data):
    assert_frame_equal(data.to_frame().iloc[:, 1:], WIDE)


@pytest.mark.parametrize(
    "text",
    [
        "id   time     conc\n  1    0.5   1234.5\n\n  2    2.       -3\n",
        '"id" "time" "conc"\n"1" 1 0.5 1234.5\n"2" 2 2 -3\n',
        '"id"\t"time"\t"conc"\n"7"\t1\t0.5\t1234.5\n"9"\t2\t2\t-3\n',
        "id,time,conc\n,h,µg/L\n1,0.5,1234.5\n2,2,-3\n",
        "id,time,conc\n-,[h],10^9/L\n1,0.5,1234.5\n2,2,-3\n",
        'id,time,conc\n1,0.5,"1,234.5"\n2,2,-3\n',
        "id;time;conc\n1;0,5;1.234,5\n2;2;-3\n",
        "id;time;conc\n1;0,5;1 234,5\n2;2;-3\n",
        "id;time;conc\n1;0,5;1\u202f234,5\n2;2;-3\n",
        "id;time;conc\n1;0.5;1'234.5\n2;2;-3\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(save, text):
    assert rows(save(text)) == [[1, 0.5, 1234.5], [2, 2, -3]]


def test_options_settle_what_one_cell_cannot(save):
    path = save("id;time;conc\n1;1;1,250\n1;2;-99\n")
    assert rows(path, thousands=",", na_values=-99) == [[1, 1, 1250]]
    path = save("id;time;conc\n1;0,5;1.250\n")
    with pytest.raises(ValueError, match="'1.250' has a point"):
        rows(path)
    assert rows(path, thousands=".") == [[1, 0.5, 1250]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,time,conc\n1,1,1_5\n", "Row 2, column 'conc': '1_5' is not a number"),
        ("id,time,conc\n1,1_000,1\n", "'1_000' is not a number"),
        ("id;time;conc\n1;1;12 34\n", "'12 34' is not a number"),
        ('id,time,conc\n1,1,"1,234.5"\n1,2,"12,34.5"\n', "'12,34.5' is not a number"),
        ("id time conc\n1 1 2\n1      3\n", "Row 3 has fewer cells"),
        ("id,time,conc\n1,predose,BLQ\n1,1,2\n", "Row 2"),
        ("id,time,conc\n#REF!,1,2\n1,1,2\n", "'#REF!' is a spreadsheet's error"),
    ],
)
def test_what_might_be_misread_is_refused(save, text, message):
    with pytest.raises(ValueError, match=message):
        rows(save(text))


@pytest.mark.parametrize("reader", ["long", "wide"])
def test_a_misspelt_option_names_the_function(save, reader):
    with pytest.raises(TypeError, match=f"Data.{reader}.*'covariate'.*mean 'covariates'"):
        getattr(md.Data, reader)(save("a"), covariate="w", **NAMES if reader == "long" else {})


@pytest.fixture
def workbook(tmp_path):
    def write(*lines):
        book = openpyxl.Workbook()
        for line in lines:
            book.active.append(line)
        book.active["E9"].number_format = "0.0"  # a style, but no value
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return write


@pytest.mark.parametrize(
    ("cell", "cause"),
    [("#DIV/0!", "error"), ("#VALUE!", "error"), ("=2*50", "formula with no stored value")],
)
def test_a_spreadsheets_error_is_refused_with_its_cell(workbook, cell, cause):
    path = workbook(["id", "time", "conc", "dose"], [1, 0, None, cell], [1, 1, 2.5, None])
    with pytest.raises(ValueError, match=f"Row 2, column 'dose' .cell D2.*{cause}"):
        rows(path, dose="dose")
    assert rows(path) == [[1, 1, 2.5]]


def test_not_available_in_a_spreadsheet_is_missing(workbook):
    assert rows(workbook(["id", "time", "conc"], [1, 0, "#N/A"], [1, 1, 2.5])) == [[1, 1, 2.5]]


def test_a_legacy_workbook_is_read():
    path, options = Path(__file__).with_name("legacy.xls"), {"time_unit": "h"}
    assert rows(path, sheet="clean", **options) == [[1, 0.5, 1.25], [1, 25.5, 3], [2, 2, 2.125]]
    with pytest.raises(ValueError, match="cell C4.*#DIV/0!"):
        rows(path, sheet=1, **options)


DURATIONS = pd.to_timedelta([0, 0.5, 26], unit="h")
DATES = pd.Timestamp("2024-02-28 09:00") + DURATIONS


@pytest.mark.parametrize(
    "times",
    [
        DURATIONS, DURATIONS.to_numpy(), list(DURATIONS.to_numpy()), list(DURATIONS.to_pytimedelta()),
        DATES, DATES.to_numpy(), DATES.tz_localize("Europe/Paris"), list(DATES.to_pydatetime()),
        ["0:00:00", "0:30:00", "26:00:00"], ["0:00", "0:30", "26:00"], list(DATES.astype(str)),
    ],
    ids=lambda times: type(times[0]).__name__,
)  # fmt: skip
def test_durations_and_dates_need_a_unit(times, save):
    y = np.array([[1.0, 2, 3], [4, 5, 6]])
    long = pd.DataFrame({"id": np.repeat([0, 1], 3), "time": [*times] * 2, "conc": y.ravel()})
    columns = pd.DataFrame({"time": times, "a": y[0], "b": y[1]})
    readers = [
        lambda **unit: md.Data.trajectories(y, times, **unit),
        lambda **unit: md.Data.wide(pd.DataFrame(y), times=times, **unit),
        lambda **unit: md.Data.wide(pd.DataFrame(y, columns=times), **unit),
        lambda **unit: md.Data.wide(columns, "columns", **unit),
        lambda **unit: md.Data.wide(save(columns.to_csv(index=False)), "columns", **unit),
        lambda **unit: md.Data.long(long.rename(columns={"conc": "y"}), id="id", time="time", values="y", **unit),
    ]  # fmt: skip
    for read in readers:
        with pytest.raises(ValueError, match="time_unit"):
            read()
        assert_is_the_wide_table(read(time_unit="h"))
    snapshots = md.Data.snapshots(list(zip(times, y.T, strict=True)), time_unit="h")
    assert np.unique(snapshots.time).tolist() == [0, 0.5, 26]


def test_simulate_refuses_durations_too():
    with pytest.raises(ValueError, match="durations and dates"):
        md.models.schnakenberg().simulate(DURATIONS, 1)


def test_a_spreadsheets_times_may_pass_a_day(workbook):
    times = dt.time(0), dt.timedelta(minutes=30), dt.datetime(1900, 1, 1, 2)
    path = workbook(["Time", "a", "b"], *zip(times, [1, 2, 3], [4, 5, 6], strict=True))
    assert_is_the_wide_table(md.Data.wide(path, "columns", time_unit="h"))


def test_dates_count_from_each_individuals_first_row(save):
    text = "id,time,conc\n1,2024/01/03,5\n1,2024-01-01,\n2,2024-03-10,7\n2,2024-03-10 12:00,8\n"
    assert rows(save(text), time_unit="d") == [[1, 2, 5], [2, 0, 7], [2, 0.5, 8]]


@pytest.mark.parametrize(
    ("text", "unit", "message"),
    [
        ("id,time,conc\n1,01/02/2024,5\n", "d", "order is not in doubt"),
        ("id,time,conc\n1,12:30,5\n", "min", "h:mm or mm:ss"),
        ("id,time,conc\n1,0:30:00,5\n1,2,5\n", "h", "Row 3.*neither"),
        ("id,time,conc\n1,23:00,5\n1,01:00,5\n", "h", "Row 3.*next day"),
        ("id,date,time,conc\n1,3 May,08:00,5\n1,4 May,09:00,5\n", "h", "column 'date'"),
        ("id,time,conc\n1,1,5\n", "hours", "time_unit must be"),
    ],
)
def test_a_time_that_is_in_doubt_is_refused(save, text, unit, message):
    with pytest.raises(ValueError, match=message):
        rows(save(text), time_unit=unit)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('"","Time","a","b"\n"1",0,1,4\n"2",0.5,2,5\n"3",26,3,6\n', {}),
        ('"","Zeit","a","b"\n"1",0,1,4\n"2",0.5,2,5\n"3",26,3,6\n', {"time": "Zeit"}),
        ('"Time" "a" "b"\n"4" 0 1 4\n"7" 0.5 2 5\n"8" 26 3 6\n', {}),
        ('"","X","Time","a","b"\n"1",1,0,1,4\n"2",2,0.5,2,5\n"3",3,26,3,6\n', {}),
        (",a,b\n0,1,4\n0.5,2,5\n26,3,6\n", {}),
        ("t,T,a,b\nh,°C,OD,OD\n0,28,1,4\n#0.2,28,9,9\n0.5,28,2,5\n26,28,3,6\n", {"time": "t", "ignore": "T"}),
        ("Day,Control,,Treated\n0,1,4,\n0.5,2,5,\n26,3,6,\n", {"skiprows": 1}),
    ],
)  # fmt: skip
def test_individuals_in_columns(save, text, options):
    assert_is_the_wide_table(md.Data.wide(save(text), "columns", **options))


def test_row_numbers_are_no_times_in_a_frame_either(save):
    frame = pd.read_csv(save('"","Time","a","b"\n"1",0,1,4\n"2",0.5,2,5\n"3",26,3,6\n'))
    assert_is_the_wide_table(md.Data.wide(frame, "columns"))


def test_individuals_in_rows_may_have_several_ids_and_other_columns(save):
    path = save('"","arm","n","note",0,0.5,26\n"1","a",1,"x",1,2,3\n"2","b",1,"y",4,5,6\n')
    data = md.Data.wide(path, id=["arm", "n"], ignore="note")
    assert_is_the_wide_table(data)
    assert data.ids.tolist() == ["a/1", "b/1"]


@pytest.mark.parametrize(
    ("text", "layout", "message"),
    [
        ('"","Zeit","a"\n"1",0,1\n"2",5,2\n', "columns", "time='Zeit'"),
        (",Zeit,a\n0,0,1\n1,5,2\n", "columns", "time='Zeit'"),
        ("Cycle,Time [s],a\n1,0,1\n2,600,2\n", "columns", r"time='Time \[s\]'"),
        ("Day,Control,,,Treated,,\n0,1,2,3,4,5,6\n7,2,3,4,5,6,7\n", "columns", "'Control', 'Treated'"),
        ("Day,Control,,Treated,\n0,1,2,4,5\n7,2,3,5,6\n", "columns", "Column 3.*no id"),
        (",Control,,,Treated,,\nDay,a,b,c,d,e,f\n0,1,2,3,4,5,6\n", "columns", "'Control', 'Treated'"),
        ("Cycle,1,2\nTime [s],0,600\nA1,0.1,0.2\n", "rows", "seems to hold the times"),
        ("Day,a,b\n,control,treated\n0,1,2\n", "columns", "'control' is not a number"),
        (",Control,,,Treated,,\nid,0,1,2,0,1,2\na,1,2,3,4,5,6\n", "rows", "'Control', 'Treated'"),
    ],
)  # fmt: skip
def test_a_wide_table_with_more_structure_is_refused(save, text, layout, message):
    with pytest.raises(ValueError, match=message):
        md.Data.wide(save(text), layout)


@pytest.mark.parametrize("time", ["Time", None])
def test_a_plate_readers_export_loads(time):
    options = {"time": time, "time_unit": "h", "ignore": "T 600", "encoding": "cp1252"}
    data = md.Data.wide(shared("biotek_growth.csv"), "columns", **options)
    assert data.values.shape == (96 * 97, 1) and data.ids[0] == "A1" and data.values[0] == 0.086
    assert (data.time.min(), data.time.max()) == approx(np.array([0, 24]) + 856 / 3600)
