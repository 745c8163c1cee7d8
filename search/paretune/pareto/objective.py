"""What a search optimises, and how different objectives are put on one scale."""

from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import BaseModel, ConfigDict

from paretune.config.constraint import COSTS

# Added to relative errors before their logarithm, so that a head near 0 cannot dominate the geometric mean.
ERROR_FLOOR = 0.01

Scores = dict[str, float]


class Metrics(BaseModel):
    parameters: int = 0
    latency_ms: float | None = None
    validation: Scores = {}
    thresholds: dict[str, float] = {}  # by binary head

    @property
    def values(self) -> Scores:
        """Every value that an objective or a constraint can refer to."""
        latency = {} if self.latency_ms is None else {"latency_ms": self.latency_ms}
        return self.validation | {"parameters": self.parameters} | latency


class Objective(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str  # the head, or the cost
    key: str  # "HEAD/METRIC", or the cost
    maximize: bool = False
    ideal_score: float | None = 0.0  # None for a custom metric
    dummy_score: float | None = None  # the dummy predictor's validation score; None for a cost or a script

    @property
    def is_cost(self) -> bool:
        return self.key in COSTS

    def get_relative_error(self, value: np.ndarray) -> np.ndarray:
        """The error as a fraction of the dummy predictor's, so 0 is ideal. A cost is returned unchanged."""
        sign = -1 if self.maximize else 1
        if self.is_cost:
            return value
        if self.dummy_score is None:
            # A script's metric has no known scale. This is positive and monotonic for any value, and for
            # positive values proportional to the value or its inverse, on a scale far above ERROR_FLOOR.
            return 1e6 * np.exp(sign * (np.arcsinh(value / 2e-9) + np.log(1e-9)))
        if self.ideal_score is None:
            return np.exp(np.clip(sign * (value - self.dummy_score) / (abs(self.dummy_score) or 1), -50, 50))
        return sign * (value - self.ideal_score) / (abs(self.dummy_score - self.ideal_score) or 1)


def get_relative_errors(objectives: Sequence[Objective], scores: Sequence[Mapping[str, float]]) -> np.ndarray:
    """Shape (models, objectives). A missing score gives an infinite error."""
    columns = [
        o.get_relative_error(np.array([s.get(o.key, np.nan) for s in scores], dtype=float))
        for o in objectives
    ]
    errors = np.stack(columns, axis=-1)
    return np.where(np.isnan(errors), np.inf, errors)


def get_head_priorities(objectives: Sequence[Objective]) -> np.ndarray:
    """Equal priority for every head, and none for costs."""
    return np.array([0.0 if objective.is_cost else 1.0 for objective in objectives])


def scalarize(errors: np.ndarray, priorities: np.ndarray) -> np.ndarray:
    """The log of the weighted geometric mean over the last axis."""
    is_used = priorities > 0
    return np.log(errors[..., is_used] + ERROR_FLOOR) @ priorities[is_used] / priorities.sum()
