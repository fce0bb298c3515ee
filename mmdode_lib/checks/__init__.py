"""A fitted model beside its data: individual estimates, residuals, and scores to compare models."""

from .fitted import Fitted
from .scores import Ranking, rank_by_score

__all__ = ["Fitted", "Ranking", "rank_by_score"]
