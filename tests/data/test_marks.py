"""Whatever changes the meaning of a row in a long table is obeyed, or refused by name."""

import io
import re

import numpy as np
import pandas as pd
import pytest
from helpers import shared
from pandas.testing import assert_frame_equal
from pytest import approx

import mmdode_lib as md

NAMES = {"id": "ID", "time": "TIME", "values": "DV", "dose": "AMT"}
CLEAN = "ID,TIME,AMT,DV\n1,0,100,\n1,1,,4.5\n1,8,,2\n2,0,50,\n2,2,,1.5\n"


def with_column(title, cells, text=CLEAN):
    return pd.read_csv(io.StringIO(text)).assign(**{title: cells})


def frame(source, **options):
    return md.Data.long(source, **NAMES | options).to_frame()


def one_compartment(start, per=lambda p: 1):
    def effects(p, draw):
        return {
            "cl": draw.lognormal(p.CL * per(p), p.CL_sd),
            "v": draw.lognormal(p.V * per(p), p.V_sd),
        }

    return md.Model(
        lambda t, x, p: -p.cl / p.v * x, lambda p, draw: 0.0,
        {name: md.Positive(value) for name, value in ({"CL_sd": 0.3, "V_sd": 0.3, "noise": 0.2} | start).items()},
        effects=effects, jumps=lambda p: p.doses,
        observe=lambda t, x, p, draw: x / p.v * draw.normal(1, p.noise),
    )  # fmt: skip


def trial_with_troughs(patients=80):
    """A dose of 100 every 12 hours. A sample's row stands before the dose at 0, 12 and 24 hours."""
    rng, rows = np.random.default_rng(0), []
    for person in range(patients):
        clearance, volume = rng.lognormal(np.log([2, 20]), 0.2)
        given = []
        for time, is_dose in (0, 1), (1, 0), (12, 0), (12, 1), (24, 0), (24, 1), (24, 0), (30, 0):
            given += [time] * is_dose
            level = 100 / volume * np.exp(-clearance / volume * (time - np.array(given))).sum()
            rows.append(
                (person, time, 100 * is_dose, round(level * rng.normal(1, 0.1), 2) * (not is_dose))
            )
    return pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "DV"])


def test_troughs_and_the_zeros_on_dose_rows_do_not_bias_a_fit():
    data = md.Data.long(trial_with_troughs(), **NAMES)
    fit = md.fit(one_compartment({"CL": 1.0, "V": 40.0}), data)
    for name, truth in {"CL": 2, "V": 20, "noise": 0.1}.items():
        assert abs(fit.params[name] - truth) < 3 * fit.stderr[name] < 0.3 * truth


def test_the_order_of_a_sample_and_a_dose_reaches_the_solver_even_at_the_start():
    rows = [
        (0, None, 0.0),
        (0, 1, None),
        (0, None, 1.0),
        (5, None, 0.5),
        (5, 1, None),
        (5, None, 1.5),
    ]
    table = pd.DataFrame(rows, columns=["TIME", "AMT", "DV"]).assign(ID=1)
    model = md.Model(
        lambda t, x, p: -p.k * x,
        lambda p, draw: 0.0,
        {"k": md.Positive(0.3)},
        jumps=lambda p: p.doses,
    )
    data = md.Data.long(table, **NAMES)
    assert md.fit(model, data).params["k"] == approx(np.log(2) / 5, rel=1e-4)
    again = md.Data.long(data.to_frame(), **NAMES | {"id": "individual", "time": "time"})
    assert again.before.tolist() == data.before.tolist() == [True, False, True, False]
    assert data.select(times=5).before.tolist() == [True, False]


def test_a_sample_between_two_doses_of_one_time_is_refused(save):
    with pytest.raises(ValueError, match="Row 3.*between two doses"):
        frame(save("ID,TIME,AMT,DV\n1,0,1,\n1,0,,2\n1,0,1,\n"))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",\n", ",0\n").replace(",,", ",0,"),
        "ID,TIME,AMT,DV,mdv\n1,0,100,7,1\n1,1,0,4.5,0\n1,3,0,BLQ,1\n1,8,0,2,0\n2,0,50,0,1\n2,2,0,1.5,0\n",
        "ID,TIME,AMT,DV,Evid\n1,0,100,0,1\n1,1,.,4.5,0\n1,3,.,9,2\n1,8,.,2,.\n2,0,50,3,1\n2,2,.,1.5,0\n",
        "ID,TIME,AMT,DV,EVID\n1,0,100,0,1\n1,1,100,4.5,0\n1,8,100,2,0\n2,0,50,0,1\n2,2,50,1.5,0\n",
        "ID,TIME,AMT,DV,ADDL,II,SS,RATE,CMT\n1,0,100,,0,0,.,0.0,1\n1,1,,4.5,,,,,2\n1,8,,2,,,,,2\n"
        "2,0,50,,0,0,0,0,1\n2,2,,1.5,,,,,2\n",
    ],
)
def test_a_value_that_is_no_measurement_is_left_out(save, text):
    assert_frame_equal(frame(save(text)), frame(save(CLEAN)))


def test_a_zero_is_a_measurement_where_mdv_or_other_dose_rows_say_so(save):
    marked = "ID,TIME,AMT,DV,MDV\n1,0,100,0,0\n1,1,0,4.5,0\n"
    mixed = "ID,TIME,AMT,DV\n1,0,100,0\n2,0,100,0.7\n"
    assert md.Data.long(save(marked), **NAMES).values.ravel().tolist() == [0, 4.5]
    assert md.Data.long(save(mixed), **NAMES).values.ravel().tolist() == [0, 0.7]


def test_dose_rows_are_no_measurements_even_if_the_doses_are_not_asked_for(save):
    data = md.Data.long(save(CLEAN.replace(",\n", ",0\n")), id="ID", time="TIME", values="DV")
    assert data.values.ravel().tolist() == [4.5, 2, 1.5]


@pytest.mark.parametrize(
    ("title", "cells"),
    [
        *((title, [0, 0, 0, 3, 0]) for title in ("ADDL", "II", "ss", "Rate", "DUR", "TINF")),
        *((title, [3, 0, 0, 0, 0]) for title in ("ADDITIONAL_DOSES", "Rate (mg/h)")),
        ("OCC", [1, 2, 1, 1, 1]),
        ("DATE", ["1 May", "1 May", "2 May", "1 May", "1 May"]),
        ("RATE", [-2, 0, 0, 0, 0]),
        *(("EVID", [1, 0, 0, code, 0]) for code in (3, 4, 101)),
        ("MDV", [1, 0, 100, 1, 0]),
        ("CMT", [1, 2, 2, 2, 2]),
        ("CMT", [1, 2, 3, 1, 2]),
        ("CENS", [0, 0, 1, 0, 0]),
        ("BLQ", ["", "no", "yes", "", "no"]),
        ("exclude", [False, True, False, False, False]),
        ("DVID", [0, 1, 2, 0, 1]),
    ],
)
def test_a_mark_that_cannot_be_obeyed_is_refused_by_name(title, cells):
    table = with_column(title, cells)
    with pytest.raises(ValueError, match=re.escape(f"column '{title}'")):
        frame(table)
    assert_frame_equal(frame(table, ignore=title), frame(table.drop(columns=title)))


def test_occasions_on_one_clock_are_no_mark():
    assert len(frame(with_column("OCC", [1, 1, 2, 1, 2]))) == 5


def test_a_dose_that_evid_denies_or_lacks_is_refused():
    with pytest.raises(ValueError, match="'AMT'.*EVID is not 1"):
        frame(with_column("EVID", [1, 0, 0, 0, 0]))
    with pytest.raises(ValueError, match="'AMT'.*no dose for EVID 1"):
        frame(with_column("EVID", [1, 1, 0, 1, 0]))


def test_a_column_with_a_marks_name_may_mean_something_else(save):
    path = save("t,rate,ss,C\n1,60,2,5\n2,70,3,6\n")
    assert len(md.Data.long(path, time="t", values="C")) == 2
    assert md.Data.long(path, time="t", values="rate").values.ravel().tolist() == [60, 70]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("1,8,", '#1,4,,99\n# it was re-assayed, twice, see "log, p. 3, 4, 5\n1,8,'),
        "#" + CLEAN.replace("1,8,", "#1,4,,99\n  #2,4,,oops\n1,8,"),
        "C,ID,TIME,AMT,DV\n.,1,0,100,\n,1,1,,4.5\nC,1,4,,99\nc vomited, 1, 2, 3, 4, 5\n0,1,8,,2\n"
        ".,2,0,50,\n.,2,2,,1.5\n",
        "# ID TIME AMT DV\n1 0 100 .\n1 1 . 4.5\n# a note\n#1 4 . 99\n1 8 . 2\n2 0 50 .\n2 2 . 1.5\n",
    ],
)
def test_commented_rows_are_left_out_and_counted(save, text):
    data = md.Data.long(save(text), **NAMES)
    assert_frame_equal(data.to_frame(), frame(save(CLEAN)))
    assert data.dropped == 2 and "2 commented rows" in repr(data)


def test_comments_count_in_frames_and_workbooks_too(save, tmp_path):
    table = pd.read_csv(save(CLEAN + "3,1,,9\n"))
    table.insert(0, "C", [None] * 5 + ["C"])
    table.to_excel(tmp_path / "book.xlsx", index=False)
    hashed = pd.read_csv(save(CLEAN + "#2,4,,9\n"))
    for source in table.rename(columns={"C": "COMMENT"}), table, tmp_path / "book.xlsx", hashed:
        assert_frame_equal(frame(source), frame(save(CLEAN)))
    with pytest.raises(ValueError, match="'X' is not the C"):
        frame(table.replace("C", "X"))


def test_ids_that_all_begin_with_a_hash_are_no_comments(save):
    data = md.Data.long(save("ID,TIME,DV\n#1,0,2\n#2,0,3\n"), id="ID", time="TIME", values="DV")
    assert data.ids.tolist() == ["#1", "#2"]


@pytest.mark.parametrize(
    ("title", "first", "second"), [("DVID", 2, 10), ("what", "drug", "effect")]
)
def test_a_column_may_say_which_output_each_value_is(title, first, second):
    rows = [
        ("a", 0, 100, None, None), ("a", 1, None, 7.0, second), ("a", 1, None, 4.5, first),
        ("a", 1, None, 4.0, first), ("a", 8, None, 2.0, first), ("b", 2, None, 9.0, second),
    ]  # fmt: skip
    table = pd.DataFrame(rows, columns=["ID", "TIME", "AMT", "DV", title])
    with pytest.raises(ValueError, match=f"column '{title}'.*output='{title}'"):
        frame(table)
    data = md.Data.long(table, output=title, **NAMES)
    assert data.outputs == (str(first), str(second)) and not data.dropped
    assert np.nan_to_num(data.values, nan=-1).tolist() == [[4, 7], [4.5, -1], [2, -1], [-1, 9]]
    assert_frame_equal(frame(table[::-1], output=title), data.to_frame())


def test_labelled_replicates_stay_replicates(save):
    text = "ID,TIME,DV,replicate,vial\n1,1,2,A,v1\n1,1,3,B,v2\n1,2,4,A,v3\n1,2,5,B,v4\n"
    assert len(md.Data.long(save(text), id="ID", time="TIME", values="DV").values) == 4


def test_several_columns_may_make_the_id(save):
    path = save("arm,mouse,t,y\ntreated,1,0,2\ncontrol,1,0,3\ncontrol,2,0,4\ncontrol,1,1,5\n")
    with pytest.raises(ValueError, match="column 'arm'.*`id`"):
        md.Data.long(path, id="mouse", time="t", values="y")
    data = md.Data.long(path, id=["arm", "mouse"], time="t", values="y")
    assert data.ids.tolist() == ["control/1", "control/2", "treated/1"]
    assert data.select(individuals="control/1").values.ravel().tolist() == [3, 5]


@pytest.mark.slow
def test_phenobarbital_as_it_is_gives_nonmems_estimates():
    data = md.Data.long(shared("pheno.dta"), covariates="WGT", **NAMES)
    assert (len(data), len(data.doses), len(data.values)) == (59, 589, 155)
    fit = md.fit(one_compartment({"CL": 0.01, "V": 2.0}, per=lambda p: p.WGT), data)
    assert fit.converged
    assert (fit.params["CL"], fit.params["V"]) == approx((0.00470, 0.984), rel=0.05)


def test_a_pmetrics_file_has_troughs_and_one_infusion():
    names = {"id": "#ID", "time": "TIME", "values": "OUT", "dose": "DOSE"}
    with pytest.raises(ValueError, match="column 'DUR'"):
        md.Data.long(shared("pmetrics_ex.csv"), **names)
    data = md.Data.long(shared("pmetrics_ex.csv"), ignore="DUR", **names)
    assert (len(data), len(data.values)) == (20, 139) and data.before.any()
