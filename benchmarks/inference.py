"""How accurate the tuning-free fit is, and how honest its intervals and its test are."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

import mmdode_lib as md

from . import problems
from .problems import Case, schnakenberg, thesis_start
from .study import each, main


def fit_case(
    case: Case, data: md.Data, start: dict, seed: int
) -> tuple[np.ndarray, np.ndarray, bool, np.ndarray]:
    fit = md.fit(case.model, data, start=start, seed=seed, progress=False)
    return case.errors(fit), case.covered(fit), fit.converged, case.z(fit)


def tally(results: list[tuple]) -> dict[str, Any]:
    errors, covered, converged, z = map(np.array, zip(*results, strict=True))
    return {
        "fits": len(results),
        "converged": converged.mean(),
        "worst error": abs(errors).max(),
        "worst RMS error": np.sqrt((errors**2).mean(0)).max(),
        "coverage": covered.mean(),
        "least coverage": covered.mean(0).min(),
        "RMS z": np.sqrt(np.nanmean(z**2)),
    }


def starts(count: int = 30, horizon: float = 1.0) -> dict[str, Any]:
    case = schnakenberg(horizon=horizon)
    return tally(each(lambda seed: fit_case(case, case.data(0), thesis_start(seed), seed), count))


def long_horizon(count: int = 10) -> dict[str, Any]:
    return starts(count, horizon=10.0)


def coverage(count: int = 200, noise: float = 0.0) -> dict[str, Any]:
    case = schnakenberg(noise)
    return tally(
        each(lambda seed: fit_case(case, case.data(seed), thesis_start(seed), seed), count)
    )


def noisy_coverage(count: int = 200) -> dict[str, Any]:
    return coverage(count, noise=0.1)


def rejections(count: int = 200, replicates: int = 39) -> dict[str, Any]:
    """How often `test` rejects at 5%, by the true spread of the start; the model's is 0.5."""

    def pvalue(seed: int, spread: float) -> float:
        data = schnakenberg(spread=spread).data(seed)
        fit = md.fit(
            schnakenberg().model, data, start=thesis_start(seed), seed=seed, progress=False
        )
        return fit.test(replicates, seed=seed, progress=False).pvalue

    return {
        f"spread {spread}": np.mean(np.array(each(pvalue, count, spread)) <= 0.05)
        for spread in (0.5, 0.35, 0.65)
    }


def own_designs(count: int = 100) -> dict[str, Any]:
    """How often `test(19)` and the summary's p-value reject at 5%, when each of 40 patients has their own design."""

    def rejects(seed: int, doses: int) -> tuple[bool, bool]:
        known = problems.oral_drug().model.equations
        model = md.Model(
            known.rhs, known.initial, known.space.declared, effects=known.effects,
            observe=known.observe, jumps=lambda p: [(t, (amount, 0)) for t, amount in p.doses[:doses]],
        )  # fmt: skip
        fit = md.fit(model, problems.population("own doses", seed, 40), seed=seed, progress=False)
        return fit.test(19, seed=seed, progress=False).pvalue <= 0.05, fit.pvalue <= 0.05

    return {
        name: dict(zip(("test", "summary"), np.mean(each(rejects, count, doses), 0), strict=True))
        for name, doses in (("true model", 2), ("second dose forgotten", 1))
    }


def gross_errors(
    count: int = 100, shares: tuple[float, ...] = (0.01, 0.02, 0.03)
) -> dict[str, Any]:
    """A share of single values are ten times too large: in 18%, 33% or 46% of the individuals."""

    def one(seed: int, share: float) -> tuple:
        case = schnakenberg(0.1)
        y = case.simulate(seed, 300)
        y[np.random.default_rng(seed).random(y.shape) < share] *= 10
        return fit_case(case, md.Data.trajectories(y, case.times), thesis_start(seed), seed)

    return {f"{share:.0%}": tally(each(one, count, share)) for share in shares}


def outliers(count: int = 20) -> dict[str, Any]:
    """The worst error when a tenth of the rows are replaced."""

    def error(seed: int, kind: str, noise: float) -> float:
        case = schnakenberg(noise)
        y, other = case.simulate(seed), dict(zip(case.truth, (2.0, 1.0, 2.0, 6.0), strict=True))
        if kind == "junk":
            y[:100] = np.random.default_rng(seed).uniform(0, 10, y[:100].shape)
        else:
            y[:100] = case._replace(truth=other).simulate(seed + 1, 100)
        return abs(
            fit_case(case, md.Data.trajectories(y, case.times), thesis_start(seed), seed)[0]
        ).max()

    kinds = [(kind, noise) for noise in (0.0, 0.1) for kind in ("junk", "another population")]
    return {f"{k}, noise {noise}": max(each(error, count, k, noise)) for k, noise in kinds}


def units(count: int = 10) -> dict[str, Any]:
    """The largest shift, in standard errors, when an output or time changes its unit."""

    def shift(seed: int, change: dict[str, Any]) -> float:
        a, b = (
            md.fit(case.model, case.data(seed), start=thesis_start(seed), seed=seed)
            for case in (schnakenberg(), schnakenberg(**change))
        )
        return max(abs(a.params[name] - b.params[name]) / a.stderr[name] for name in a.stderr)

    return {str(c): max(each(shift, count, c)) for c in ({"gain": 1000}, {"minutes": 60})}


def distances(points: np.ndarray, fresh: np.ndarray) -> np.ndarray:
    """Kolmogorov–Smirnov distances: of the value, or in the plane of radius and angle."""

    def features(x: np.ndarray) -> np.ndarray:
        return x if x.shape[1] == 1 else np.column_stack([np.hypot(*x.T), np.arctan2(*x.T)])

    return stats.ks_2samp(features(points), features(fresh), method="asymp").statistic


def network_excess(seed: int, target: Callable[[int, int], np.ndarray]) -> float:
    y, fresh = target(seed, 1000), target(1000 + seed, 4000)
    width = y.shape[1]  # the thesis solves twice as many states, to a time of 1 or 2
    model = md.models.neural_ode(2 * width, observed=width, seed=seed)
    fit = md.fit(model, md.Data.snapshots({width: y}), seed=seed, progress=False)
    fitted = fit.simulate([width], 20_000, seed=seed)[:, 0].numpy()
    return (distances(fitted, fresh) - distances(y, fresh)).max()


def networks(count: int = 10) -> dict[str, Any]:
    """By how much the fit's distance to fresh points exceeds the training data's own, at worst."""
    return {
        t.__name__: max(each(network_excess, count, t))
        for t in (problems.mixture, problems.circles)
    }


def other_models(count: int = 20, names: str = "brusselator enzyme tumour") -> dict[str, Any]:
    def one(seed: int, case: Case) -> tuple:
        return fit_case(case, case.data(seed, 500), case.start(seed), seed)

    return {name: tally(each(one, count, getattr(problems, name)())) for name in names.split()}


def designs(
    count: int = 100, names: str = "effects,snapshots,missing,own doses", patients: int = 100
) -> dict[str, Any]:
    def one(seed: int, design: str) -> tuple:
        case = problems.oral_drug()
        return fit_case(
            case, problems.population(design, seed, patients), case.start(seed, 2.0), seed
        )

    return {design: tally(each(one, count, design)) for design in names.split(",")}


def twelve_patients(count: int = 100) -> dict[str, Any]:
    return designs(count, "own doses", patients=12)


def neurons(count: int = 5) -> dict[str, Any]:
    """The weight of the responsive class in the NGF data, for each seed, under the authors' model."""

    def rhs(t: Any, x: Any, p: Any) -> Any:
        bound, erk = x
        return p.k1 * p.ngf * (p.T - bound) - p.k2 * bound, (p.k4 + bound) * (1 - erk) - p.k5 * erk

    def effects(p: Any, draw: Any) -> dict:
        typical = draw.choice([p.T_low, p.T_high], [1 - p.weight, p.weight])
        return {"T": draw.lognormal(typical, p.T_sd)}

    def observe(t: Any, x: Any, p: Any, draw: Any) -> Any:
        return x[1] * (1 + p.dose_response * (p.scale - 1)) * draw.lognormal(p.erk, p.noise)

    starts = {"k1": 1, "k2": 0.1, "k4": 0.01, "k5": 0.1, "T_low": 0.003, "T_high": 0.1}
    starts |= {"T_sd": 0.5, "erk": 1e4, "scale": 1, "noise": 0.5}
    params = {k: md.Positive(v) for k, v in starts.items()} | {"weight": md.Between(0.6, 0, 1)}
    model = md.Model(
        rhs, lambda p, draw: (0, p.k4 / (p.k4 + p.k5)), params, effects=effects, observe=observe
    )
    try:
        data = md.datasets.ngf()
    except md.datasets.Unavailable as error:
        return {"skipped": error}

    def weight(seed: int) -> dict[str, Any]:
        fit = md.fit(model, data, seed=seed, progress=False)
        return fit.summary().table.loc["weight"].to_dict() | {"converged": fit.converged}

    return {f"seed {seed}": found for seed, found in enumerate(each(weight, count))}


if __name__ == "__main__":
    main(
        starts, long_horizon, coverage, noisy_coverage, rejections, outliers, units, networks,
        other_models, designs, twelve_patients, own_designs, gross_errors, neurons,
    )  # fmt: skip
