"""Greedy ensemble selection with replacement (Caruana et al., 2004), and its cross-validated score.

Unlike in the paper, a model can be selected only a few times, which limits overfitting on small tables.
"""

from collections.abc import Callable, Sequence

import numpy as np

from paretune.metrics.predictions import Predictions
from paretune.metrics.scoring import Scorer
from paretune.pareto.objective import Objective, get_relative_errors, scalarize

MAX_ENSEMBLE_SIZE = 8
_MAX_REPEAT_COUNT = 3
_MAX_SELECTION_CELLS = 20_000


def select_greedily(
    model_count: int, compute_error: Callable[[list[int]], float], size: int, max_repeat_count: int
) -> list[int]:
    """The models' indexes in the order selected. `compute_error` scores the mean of the given models."""
    indexes: list[int] = []
    while len(indexes) < min(size, model_count * max_repeat_count):
        available = [index for index in range(model_count) if indexes.count(index) < max_repeat_count]
        indexes.append(min(available, key=lambda index: compute_error([*indexes, index])))
    return indexes


class EnsembleSelector:
    def __init__(self, scorer: Scorer, objectives: Sequence[Objective]) -> None:
        self._scorer = scorer
        self._objectives = [objective for objective in objectives if not objective.is_cost]

    def select_networks(self, models: Sequence[Predictions]) -> list[int]:
        stride = len(models[0].rows) * len(self._objectives) // _MAX_SELECTION_CELLS + 1
        models = [model.take(slice(None, None, stride)) for model in models]
        return select_greedily(
            len(models),
            lambda indexes: self._compute_error(_average(models, indexes)),
            MAX_ENSEMBLE_SIZE,
            _MAX_REPEAT_COUNT,
        )

    def cross_validate(self, models: Sequence[Predictions]) -> tuple[Predictions, float]:
        """Each half of the groups is predicted by the ensemble that the other half selects.

        Also returns the best single model's optimism (selection bias): how far its scalarized error is below
        that of the single models that the other halves select.
        """
        groups = np.unique(self._scorer.dataset.groups[models[0].rows], return_inverse=True)[1]
        is_first_half = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % 2 == 0
        ensembles, singles = [], []
        for is_held_out in (is_first_half, ~is_first_half):
            indexes = self.select_networks([model.take(~is_held_out) for model in models])
            ensembles.append(_average(models, indexes).take(is_held_out))
            singles.append(models[indexes[0]].take(is_held_out))
        optimism = self._compute_error(Predictions.concatenate(singles)) - min(
            map(self._compute_error, models)
        )
        return Predictions.concatenate(ensembles), max(optimism, 0.0)

    def _compute_error(self, predictions: Predictions) -> float:
        """The scalarized error over the heads that these rows can score."""
        thresholds = self._scorer.tune_thresholds(predictions)
        scores = self._scorer.compute_scores(predictions, thresholds, every_metric=False)
        errors = get_relative_errors(self._objectives, [scores])[0]
        return float(scalarize(errors, np.isfinite(errors) * 1.0)) if scores else 0.0


def _average(models: Sequence[Predictions], indexes: list[int]) -> Predictions:
    return Predictions.average([models[index] for index in indexes])
