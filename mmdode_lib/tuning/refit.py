"""Go from one estimate to that of similar data, as the bootstrap and the test of fit need."""

from ..objective import Evaluation, PairwiseEvaluation
from .trust_region import TrustRegion, gauss_newton

_PARAMETERS = TrustRegion(tolerance=2e-3, steps=20)
_NETWORK = TrustRegion(tolerance=2e-3, steps=3)  # any more would learn the draws by heart


def refit(evaluation: Evaluation) -> Evaluation:
    method = _NETWORK if evaluation.point.space.weights.any() else _PARAMETERS
    has_no_metric = (
        isinstance(evaluation, PairwiseEvaluation) and not evaluation.objective.kernel.smooth
    )
    stand_in = gauss_newton(evaluation) if has_no_metric else None
    return method.descend(evaluation.focused(), curvature=stand_in).evaluation
