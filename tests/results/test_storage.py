"""Saved fits open whole, and bad files get a clear error."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

import mmdode_lib as md
from benchmarks import problems

FILES = [f"format_{number}.npz" for number in (1, 2, 3, 4)]


def test_a_loaded_fit_answers_like_the_original(fitted, tmp_path):
    fitted.save(tmp_path / "fit")
    loaded = md.load(tmp_path / "fit", fitted.model)
    assert (loaded.params, loaded.stderr, repr(loaded)) == (
        fitted.params,
        fitted.stderr,
        repr(fitted),
    )
    assert_frame_equal(loaded.history, fitted.history)
    assert_frame_equal(loaded.data.to_frame(), fitted.data.to_frame())
    assert loaded.test(19).null.tolist() == fitted.test(19).null.tolist()


def test_networks_and_composite_kernels_survive(tmp_path):
    data, kernel = (
        md.Data.snapshots({1: problems.mixture(0, 100)}),
        md.Gaussian(1.0) + 2 * md.Matern(3.0, 1.5),
    )
    fit = md.fit(md.models.neural_ode(2), data, method=md.Adam(0.1, 5, 20), kernel=kernel)
    fit.save(tmp_path / "fit.npz")
    loaded = md.load(tmp_path / "fit.npz", md.models.neural_ode(2, seed=9))
    assert torch.equal(loaded.simulate([1], 5, seed=0), fit.simulate([1], 5, seed=0))
    assert repr(loaded) == repr(fit)


@pytest.mark.parametrize("name", FILES)
def test_each_format_still_opens(name):
    fit = md.load(Path(__file__).with_name(name), problems.oral_drug().model)
    expected = json.loads(Path(__file__).with_name("format_1.json").read_text())
    assert fit.params == expected["params"] and fit.stderr == pytest.approx(expected["stderr"])
    assert fit.confint().to_numpy() == pytest.approx(np.array(expected["intervals"]))
    assert (len(fit.history), len(fit.data.to_frame())) == (expected["steps"], expected["rows"])
    assert fit.converged and fit.rivals.empty


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_lacks_any_one_entry_is_damaged(name, tmp_path):
    members, model = dict(np.load(Path(__file__).with_name(name))), problems.oral_drug().model
    header = json.loads(members["header"].item())

    def without(entries, key):
        return {other: value for other, value in entries.items() if other != key}

    files = [without(members, key) for key in members]
    files += [members | {"header": json.dumps(without(header, key))} for key in header]
    assert len(files) > 30
    for entries in files:
        np.savez(tmp_path / "fit.npz", **entries)
        with pytest.raises(ValueError, match="damaged"):
            md.load(tmp_path / "fit.npz", model)


def test_a_trough_stays_one_and_an_older_sample_stays_after_its_dose(tmp_path):
    model = md.Model(
        lambda t, x, p: -p.k * x, lambda p, draw: 0.0, {"k": md.Positive(0.3)},
        jumps=lambda p: p.doses, observe=lambda t, x, p, draw: draw.normal(x, 0.1),
    )  # fmt: skip
    rows = [(i, *row) for i in range(3) for row in [(0, None, 1), (2, 0.5, None), (2, None, 1)]]
    table = pd.DataFrame(rows, columns=["id", "t", "y", "amount"])
    data = md.Data.long(table, id="id", time="t", values="y", dose="amount")
    md.fit(model, data, method=md.Adam(0.01, 2, 10), rtol=1e-8).save(tmp_path / "fit.npz")
    loaded = md.load(tmp_path / "fit.npz", model)
    assert loaded.rtol == 1e-8 and loaded.data.to_frame()["y"].notna().tolist()[:3] == [0, 1, 0]

    members = dict(np.load(tmp_path / "fit.npz"))
    del members["data.before"], members["data.changes"]
    members["data.doses"] = members["data.doses"][:, :3]
    members["header"] = json.dumps(
        json.loads(members["header"].item()) | {"mmdode": 2, "lens.ridge": np.inf}
    )
    np.savez(tmp_path / "old.npz", **members)
    frame = md.load(tmp_path / "old.npz", model).data.to_frame()
    assert frame["y"].notna().tolist()[:3] == [0, 0, 1]


def test_a_kernel_cannot_change_on_its_way_through_a_file(decay, tmp_path):
    model, y, times = decay
    kernel, path = md.Gaussian(1.0), tmp_path / "fit"
    fit = md.fit(model, md.Data.trajectories(y, times), kernel=kernel)
    fit.save(path)
    assert md.load(path, model, kernel).params == fit.params
    with pytest.raises(ValueError, match="another kernel"):
        md.load(path, model, md.Matern(9.0))
    kernel.arguments = (2.0,)
    with pytest.raises(ValueError, match="do not build it again"):
        fit.save(path)


def test_a_changed_model_keeps_the_estimates_but_not_the_verdict(decay, tmp_path):
    old, y, times = decay
    fit = md.fit(old, md.Data.trajectories(y, times))
    fit.save(tmp_path / "fit")
    for rhs, same in (lambda t, x, p: x * -p.k, True), (lambda t, x, p: -2 * p.k * x, False):
        model = md.Model(
            rhs, old.equations.initial, old.space.declared, observe=old.equations.observe
        )
        loaded = md.load(tmp_path / "fit", model)
        assert loaded.params == fit.params and loaded.converged == same
        assert same or "have changed" in loaded.reason


def test_bad_files_name_their_cause(fitted, decay, tmp_path):
    path = tmp_path / "fit.npz"
    fitted.save(path)
    with pytest.raises(ValueError, match="another model"):
        md.load(path, decay[0])
    whole = path.read_bytes()
    middle = len(whole) // 2
    for damaged in (
        b"",
        b"id,time\n",
        whole[:middle],
        whole[:middle] + b"\xff" * 8 + whole[middle + 8 :],
    ):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            md.load(path, fitted.model)
    np.savez(path, header=json.dumps({"mmdode": 99}))
    with pytest.raises(ValueError, match="format 99.*Upgrade"):
        md.load(path, fitted.model)


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failed_save_leaves_the_old_file(fitted, tmp_path, monkeypatch, failure):
    def savez(file, **arrays):
        file.write(b"half")
        raise failure

    (tmp_path / "fit").write_bytes(b"old")
    monkeypatch.setattr(np, "savez", savez)
    with pytest.raises(failure):
        fitted.save(tmp_path / "fit")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def test_records_and_changing_covariates_survive(tmp_path):
    model = md.Model(
        lambda t, x, p: -p.k * p.WT * x, lambda p, draw: 0, {"k": md.Positive(0.01)},
        dosing=lambda p: [md.Route(0)], observe=lambda t, x, p, draw: draw.normal(x, 0.1),
    )  # fmt: skip
    rows = [(1, 0, None, 10, 5, 1, 12, 8), (1, 3, 9.5, 0, 0, 0, 0, 9), (1, 9, 6, 0, 0, 0, 0, 9)]
    data = md.Data.nonmem(pd.DataFrame(rows, columns="ID TIME DV AMT RATE SS II WT".split()), "WT")
    fit = md.fit(model, data, method=md.Adam(0.01, 2, 10))
    fit.save(tmp_path / "fit.npz")
    loaded = md.load(tmp_path / "fit.npz", model)
    assert loaded.reason == fit.reason
    assert_frame_equal(
        loaded.simulate_like(seed=0).to_frame(), fit.simulate_like(seed=0).to_frame()
    )
