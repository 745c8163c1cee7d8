"""The noise in a model's scores: from the sample of rows, by a paired bootstrap, and from its training seed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from paretune.metrics.predictions import Predictions
from paretune.metrics.scoring import Scorer, compute_standard_error
from paretune.pareto.objective import Objective, Scores
from paretune.storage.records import Difference

if TYPE_CHECKING:
    from paretune.selection.candidates import ModelCandidate

_MIN_PAIR_COUNT = 3


@dataclass(frozen=True)
class SeedNoise:
    """The standard deviation of one network's score between two trainings, as a fraction of its error."""

    fractions: dict[Objective, float] = field(default_factory=dict)  # empty if it was not measured

    @classmethod
    def estimate(cls, reevaluated: Sequence[ModelCandidate], objectives: Sequence[Objective]) -> Self:
        """Compares each candidate's score with its trial's in the search, which had another seed.

        The mean change is left out: it comes from the new validation rows and from the search's optimism.
        """
        fractions = {}
        for objective in (objective for objective in objectives if not objective.is_cost):
            pairs = [
                (candidate.metrics.validation[objective.key], candidate.trial.validation[objective.key])
                for candidate in reevaluated
            ]
            changes = [
                (score - search_score) / _get_scale(objective, (score + search_score) / 2)
                for score, search_score in pairs
            ]
            if len(changes) >= _MIN_PAIR_COUNT:
                fractions[objective] = float(np.std(changes, ddof=1)) / math.sqrt(2)
        return cls(fractions)

    def get_standard_errors(self, scores: Scores, network_count: int) -> Scores:
        """For a model with `scores` that averages `network_count` independently trained networks."""
        return {
            objective.key: fraction * _get_scale(objective, scores[objective.key]) / math.sqrt(network_count)
            for objective, fraction in self.fractions.items()
            if objective.key in scores
        }


@dataclass
class ScoredPredictions:
    """Predictions on some rows, with their scores and the noise in each head's objective."""

    scorer: Scorer
    predictions: Predictions
    thresholds: dict[str, float]
    seed_noise: SeedNoise = field(default_factory=SeedNoise)
    network_count: int = 1

    @classmethod
    def from_candidate(cls, scorer: Scorer, candidate: ModelCandidate, seed_noise: SeedNoise) -> Self:
        """On the candidate's validation rows."""
        thresholds = candidate.metrics.thresholds or scorer.tune_thresholds(candidate.predictions)
        return cls(scorer, candidate.predictions, thresholds, seed_noise, len(set(candidate.networks)))

    @cached_property
    def scores(self) -> Scores:
        return self.scorer.compute_scores(self.predictions, self.thresholds)

    @cached_property
    def resamples(self) -> dict[str, np.ndarray]:
        return self.scorer.bootstrap_scores(self.predictions, self.thresholds) if self.scores else {}

    @property
    def standard_errors(self) -> Scores:
        """Over rows only, so they describe these trained weights."""
        errors = {key: compute_standard_error(values) for key, values in self.resamples.items()}
        return {key: error for key, error in errors.items() if error is not None}

    @cached_property
    def seed_errors(self) -> Scores:
        return self.seed_noise.get_standard_errors(self.scores, self.network_count)

    def subtract(self, other: ScoredPredictions) -> dict[str, Difference]:
        """By objective key. The standard errors cover the rows and both models' seeds."""
        if not np.array_equal(self.predictions.rows, other.predictions.rows):
            return {}
        return {
            key: Difference(
                value=self.scores[key] - other.scores[key],
                standard_error=math.hypot(error, self.seed_errors.get(key, 0), other.seed_errors.get(key, 0)),
            )
            for key in self.resamples
            if key in self.scores and key in other.scores
            if (error := compute_standard_error(self.resamples[key] - other.resamples[key])) is not None
        }

    def is_within_noise(self, reference: ScoredPredictions, objectives: Sequence[Objective]) -> bool:
        """Whether no head is worse than in `reference` by over two standard errors. False on other rows."""
        differences = self.subtract(reference)
        return all(
            objective.key in differences and differences[objective.key].classify(objective) != "worse"
            for objective in objectives
            if not objective.is_cost
        )


def _get_scale(objective: Objective, score: float) -> float:
    """The distance from the ideal score. A custom metric has none, so its noise is absolute."""
    return 1.0 if objective.ideal_score is None else abs(score - objective.ideal_score) or 1e-12
