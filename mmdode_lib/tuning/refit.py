"""Go from one estimate to that of similar data, as the bootstrap and the test of fit need."""

from ..objective import Evaluation
from .trust_region import TrustRegion, gauss_newton

_PARAMETERS = TrustRegion(tolerance=2e-3, steps=20)
_NETWORK = TrustRegion(tolerance=2e-3, steps=3)  # any more would learn the draws by heart


def refit(evaluation: Evaluation) -> Evaluation:
    method = _NETWORK if evaluation.point.space.weights.any() else _PARAMETERS
    stand_in = None if evaluation.objective.kernel.smooth else gauss_newton(evaluation)
    return method.descend(evaluation, curvature=stand_in).evaluation
