"""The manual's recipes, as they are printed there, against closed forms."""

import re
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import mmdode_lib as md

PAGE = Path(__file__).parents[1].joinpath("docs/recipes.md").read_text(encoding="utf-8")
CODE = dict(re.findall(r"^#+ ([^\n]*)\n.*?```python\n(.*?)```", PAGE, re.DOTALL | re.MULTILINE))
SBML = """<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level2/version4" level="2" version="4"><model id="decay">
  <listOfCompartments><compartment id="cell" size="1"/></listOfCompartments>
  <listOfSpecies><species id="S" compartment="cell" initialConcentration="10"/></listOfSpecies>
  <listOfParameters><parameter id="k" value="1"/></listOfParameters>
  <listOfReactions><reaction id="loss" reversible="false">
    <listOfReactants><speciesReference species="S"/></listOfReactants>
    <kineticLaw><math xmlns="http://www.w3.org/1998/Math/MathML">
      <apply><times/><ci>k</ci><ci>S</ci></apply>
    </math></kineticLaw>
  </reaction></listOfReactions>
</model></sbml>
"""


def recipe(title):
    exec(CODE["Recipes"] + CODE[title], names := {})
    return names["model"]


def simulated(title, times, n, **params):
    return recipe(title).simulate(times, n, params=params, seed=0)[..., 0].numpy()


def test_the_mixture():
    y = simulated("A mixture", [1], 20_000)
    nearest = abs(y - np.exp([-0.1, -0.5, -2])).argmin(1)
    assert np.bincount(nearest) / len(y) == approx([0.5, 0.3, 0.2], abs=0.015)


def test_the_counts_are_negative_binomial():
    y, counts = simulated("Counts", [2], 20_000), np.arange(60)
    exact = stats.nbinom.cdf(counts, 4, 4 / (4 + 50 / np.e))
    assert (y <= counts).mean(0) == approx(exact, abs=0.015)


def test_each_individual_starts_at_their_own_steady_state():
    before, after = simulated("A start at steady state", [0, 100], 4000).T
    assert after == approx(np.sqrt(2) * before, rel=1e-5)
    assert stats.kstest(np.log(before), stats.norm(np.log(2), 0.15).cdf).pvalue > 1e-3


def test_the_delay():
    t = np.array([0.4, 1, 1.7, 2.9])
    exact = 1 - 0.3 * t + 0.3**2 * (t - 1).clip(0) ** 2 / 2 - 0.3**3 * (t - 2).clip(0) ** 3 / 6
    assert simulated("A delay", t, 1, k_sd=1e-9, noise=1e-9)[0] == approx(exact, abs=1e-4)


@pytest.fixture
def sbml_file(tmp_path, monkeypatch):
    (tmp_path / "model.xml").write_text(SBML)
    monkeypatch.chdir(tmp_path)


def test_the_sbml_file(sbml_file):
    y = simulated("An SBML file", [0, 1, 4], 2, k_sd=1e-9, noise=1e-9)
    assert y[1] == approx(10 * np.exp([0, -0.5, -2]), rel=1e-4)


@pytest.mark.slow
def test_the_sbml_file_is_fitted(sbml_file):
    rng, times = np.random.default_rng(0), np.array([1.0, 3])
    y = 10 * np.exp(-rng.lognormal(0, 0.15, (60, 1)) * times + rng.normal(0, 0.05, (60, 2)))
    fit = md.fit(recipe("An SBML file"), md.Data.trajectories(y.round(3), times))
    table = fit.summary().table
    assert fit.converged and (abs(table.estimate - [1, 0.15, 0.05]) < 4 * table.stderr).all()
