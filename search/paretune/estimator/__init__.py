"""A whole search as one scikit-learn estimator."""

from paretune.estimator.search import ParetoSearch

__all__ = ["ParetoSearch"]
