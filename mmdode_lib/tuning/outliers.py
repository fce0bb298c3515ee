"""Set aside the individuals that lie far outside the model's population.

A bounded kernel already ignores where they are, but not that they are missing from where the
model puts its mass: left in, a tenth of junk widens the fitted population to make up for it.
"""

from scipy import special

from ..objective import Objective, Simulated, cellwise_outliers, radii

_MOST = 0.3  # any more are a sign of a poor model or estimate, not of outliers
_MOST_WITH_CELLWISE = 0.65  # unless they are out only by errors in single measurements
_OUTSIDE, _FAR_OUTSIDE = 2, 20  # times the squared radius that holds 99% of the simulations
_UNSEEN_TAIL = 1e-3  # the share that may be outside although no simulation is
_SURPRISE = 1e-3  # the chance of so many outside, under the model, below which they go


def without_outliers(objective: Objective, simulated: Simulated) -> Objective:
    """Rows that are merely outside go only if there are more than the model itself puts there."""
    radius, expected = radii(objective, simulated, _OUTSIDE)
    total = len(radius)
    for limit in _OUTSIDE, _FAR_OUTSIDE:
        outside = radius > limit
        if not 0 < (count := outside.sum()) <= _MOST_WITH_CELLWISE * total:
            continue
        if (
            count > _MOST * total
            and (outside & ~cellwise_outliers(simulated)).sum() > _MOST * total
        ):
            continue
        chance = special.pdtrc(count - 1, expected + _UNSEEN_TAIL * total)
        if limit == _FAR_OUTSIDE or chance < _SURPRISE:
            return objective.with_counts(~outside)
    return objective
