"""``python -m benchmarks.zoo``: 100 fits of each problem, with no option but `start` and `seed`."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from ..study import each, main, row
from .bounds import bound
from .catalogue import (
    ABRUPT,
    ABRUPT_HELD_OUT,
    EFFICIENCY,
    HELD_OUT,
    OTHERS,
    UNTIDY,
    WIDE_DECAY,
    second_kind,
)
from .studies import Study, tally

_SETS = 100


@cache
def _outcomes(study: Study) -> pd.DataFrame:
    return study.outcomes(_SETS)


def _table(studies: dict[str, Study]) -> dict[str, Any]:
    """Print a row for each problem, and return the tally of them all."""
    for i, (name, study) in enumerate(studies.items()):
        found = tally(_outcomes(study))
        if not i:
            row("problem", *found, header=True)
        row(name, *found.values())
    return tally(pd.concat({name: _outcomes(s) for name, s in studies.items()}, names=["problem"]))


def held_out() -> dict[str, Any]:
    return _table(HELD_OUT)


def development() -> dict[str, Any]:
    return _table(EFFICIENCY | UNTIDY | OTHERS)


def abrupt() -> dict[str, Any]:
    with_bounds = {name: ABRUPT[name] for name in ("two classes", "a rare class in counts")}
    return _table(ABRUPT) | _over_bounds(with_bounds)


def abrupt_held_out() -> dict[str, Any]:
    return _table(ABRUPT_HELD_OUT)


def efficiency() -> dict[str, Any]:
    return _over_bounds(EFFICIENCY)


def _over_bounds(studies: dict[str, Study]) -> dict[str, Any]:
    """Each parameter's median standard error, and its RMS error, over the Cramér–Rao bound."""
    found = {}
    for name, study in studies.items():
        by_parameter, least = _outcomes(study).groupby("parameter", sort=False), bound(study)
        errors = by_parameter.error.apply(lambda error: np.sqrt(np.mean(error**2)))
        ratios = {"stderr": by_parameter.stderr.median() / least, "RMS": errors / least}
        found[name] = {kind: ratio.to_numpy().round(2) for kind, ratio in ratios.items()}
    return found


def power() -> dict[str, Any]:
    """How often a second kind of individual, which the model lacks, is noticed."""
    pvalues = np.array(each(lambda seed: second_kind().fit(seed).pvalue, _SETS))
    return {"p ≤ 0.05": np.mean(pvalues <= 0.05), "does not fit": np.mean(pvalues <= 0.01)}


def seeds() -> dict[str, Any]:
    """The worst parameter's standard deviation over ten seeds on one data set, in standard errors."""

    def spread(study: Study) -> float:
        tables = each(lambda seed: study.fit(0, seed).summary().table, 10)
        estimates, errors = (
            pd.concat([t[c] for t in tables], axis=1) for c in ("estimate", "stderr")
        )
        return (estimates.std(axis=1) / errors.mean(axis=1)).max()

    rounded = UNTIDY["no noise, 3 decimals"]
    chosen = EFFICIENCY | {"decay, wide spreads": WIDE_DECAY, "no noise, 3 decimals": rounded}
    return {name: spread(study) for name, study in chosen.items()}


if __name__ == "__main__":
    main(held_out, development, efficiency, power, seeds, abrupt, abrupt_held_out)
