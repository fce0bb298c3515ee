"""Individuals are sorted into groups and designs without losing or misplacing a value."""

import numpy as np

import mmdode_lib as md
from mmdode_lib.data.groups import arrange, thinned


def test_two_groups_of_one_condition_share_a_design():
    y = [[1, 2, np.nan], [3, 4, np.nan], [np.nan, 5, 6]]
    (designs,), padded = arrange(md.Data.trajectories(y, [1, 2, 5]))
    found = {
        tuple(sorted(members)): (cells.tolist(), sorted(rows.tolist()))
        for groups in padded
        for members, cells, rows in zip(groups.members, groups.cells, groups.rows, strict=True)
    }
    assert designs.times.tolist() == [[1, 2, 5]]
    assert found == {(0, 1): ([0, 1], [[1, 2], [3, 4]]), (2,): ([1, 2], [[5, 6]])}


def test_each_value_stands_once_at_its_own_time_and_covariate():
    rng, times = np.random.default_rng(0), np.arange(1.0, 7)
    weight = rng.integers(1, 6, 300)
    y = np.where(rng.random((300, 6)) < 0.3, np.nan, 100 * weight[:, None] + times)
    data = md.Data.trajectories(y, times, covariates={"weight": weight})
    sets, padded = arrange(data)
    for groups in padded:
        designs = sets[groups.design_set]
        time = designs.times[groups.design[:, None], groups.cells]
        assert (
            groups.rows == 100 * designs.designs.covariates[groups.design] + time[:, None]
        ).all()
    assert sum(groups.sizes @ groups.real.sum(1) for groups in padded) == np.isfinite(y).sum()


def test_large_data_are_thinned_for_the_search_and_small_data_are_not():
    rng = np.random.default_rng(0)
    small, large = (
        md.Data.snapshots({0: rng.normal(size=n), 1: rng.normal(size=9)}) for n in (50, 9000)
    )
    assert thinned(small, arrange(small)[1], rng) is small
    assert np.bincount(thinned(large, arrange(large)[1], rng).time.astype(int)).tolist() == [256, 9]
