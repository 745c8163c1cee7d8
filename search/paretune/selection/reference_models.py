"""A linear and a gradient-boosted model from scikit-learn, as references for what the search gained.

`execution.references` runs this module as a process. It reads a pickled `ReferenceTask` from standard
input, and writes a pickled `ReferenceFit` for each model and head until it ends or is killed.
"""

import pickle
import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.metrics import log_loss

from paretune.config.trial_config import TrainingConfig
from paretune.data.dataset import Dataset
from paretune.data.heads import Head
from paretune.features.preprocessing import Preprocessing
from paretune.metrics.functions import Outcome
from paretune.metrics.probabilities import tune_threshold
from paretune.selection.references import ReferenceFit, ReferenceTask
from paretune.storage.records import ReferenceName

_TOKEN_SCALE = 3.0  # a row of TF-IDF weights has norm 1, which the default penalty would flatten
_MAX_BOOSTED_TOKENS = 200  # the most frequent, for each token input
_PENALTIES = (300, 30, 3, 0.3, 0.03)
_BOOSTING_TIME_FRACTION = 0.6
_MIN_ITERATIONS, _MAX_ITERATIONS = 30, 300
_MAX_FINELY_BINNED_FEATURES = 50
_MAX_REFITTED_ROWS = 3000
_MAX_LEAVE_ONE_OUT_CELLS = 2_000_000
_VALIDATION_STRIDE = 7  # one group in so many selects the penalty or the iteration count


@dataclass(frozen=True)
class _Fold:
    training_rows: np.ndarray
    held_out_rows: np.ndarray
    features: dict[ReferenceName, Any]  # of all rows


@dataclass(frozen=True)
class _Sample:
    """The training rows of one target column."""

    features: Any
    y: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray

    def take(self, mask: np.ndarray) -> _Sample:
        weights = None if self.weights is None else self.weights[mask]
        return _Sample(self.features[mask], self.y[mask], weights, self.groups[mask])

    def split(self, head: Head) -> tuple[_Sample, _Sample] | None:
        """Training and validation rows, by group. None if either would be empty."""
        is_training = np.unique(self.groups, return_inverse=True)[1] % _VALIDATION_STRIDE > 0
        if head.column.labels:  # every label must be trained on
            is_training |= ~np.isin(self.y, self.y[is_training])
        return (self.take(is_training), self.take(~is_training)) if np.ptp(is_training * 1) else None

    def fit(self, estimator: Any, **options: Any) -> Any:
        return estimator.fit(self.features, self.y, self.weights, **options)


def fit_references(task: ReferenceTask) -> Iterator[ReferenceFit]:
    """The cheapest fits come first. Each pair of row sets in `task.folds` gets its own preprocessing."""
    dataset = task.dataset
    folds = [
        _Fold(training, held_out, _make_features(dataset, training)) for training, held_out in task.folds
    ]
    heads = sorted(dataset.heads, key=lambda head: head.units)
    for head in heads:
        yield _fit_head("linear", _fit_linear, head, dataset, folds, len(dataset.weights))
    row_count, feature_count = len(folds[0].training_rows), folds[0].features["boosting"].shape[1]
    seconds = _BOOSTING_TIME_FRACTION * task.cpu_seconds / (len(folds) * sum(head.units for head in heads))
    row_count, iteration_count = _plan_boosting(row_count, feature_count, seconds)
    fit_boosting = partial(_fit_boosting, iteration_count=iteration_count)
    for head in heads:
        yield _fit_head("boosting", fit_boosting, head, dataset, folds, row_count)


def _plan_boosting(row_count: int, feature_count: int, seconds: float) -> tuple[int, int]:
    """The rows and iterations for one output unit in `seconds`, by a rough model of a tree's cost."""
    while True:
        tree_seconds = 1.5e-3 + feature_count * (1e-5 + 5e-9 * row_count)
        iteration_count = int(seconds / tree_seconds / (2 if row_count <= _MAX_REFITTED_ROWS else 1))
        if iteration_count >= _MIN_ITERATIONS or row_count * 0.7 <= _MAX_REFITTED_ROWS:
            return row_count, min(max(iteration_count, _MIN_ITERATIONS), _MAX_ITERATIONS)
        row_count = int(row_count * 0.7)


def _make_features(dataset: Dataset, training_rows: np.ndarray) -> dict[ReferenceName, Any]:
    """A default network's features: standardized numbers, one-hot categories and TF-IDF."""
    row_count = len(dataset.weights)
    preprocessor = Preprocessing.fit(
        dataset, training_rows, TrainingConfig(), standardize_arrays=True
    ).preprocessor
    features = preprocessor.transform(dataset.inputs, row_count)
    dense = [
        values.reshape(row_count, -1)
        for name, values in features.items()
        if name.startswith(("dense", "array"))
    ]
    bags = []
    for index, shape in enumerate(preprocessor.shapes.tokens):
        ids, weights = features[f"ids/{index}"], features[f"weights/{index}"]
        rows, positions = ids.nonzero()
        entries = (_TOKEN_SCALE * weights[rows, positions], (rows, ids[rows, positions]))
        bags.append(sparse.csr_matrix(entries, (row_count, shape.vocabulary_size)))
    return {
        "linear": sparse.hstack([*bags, *dense], "csr") if bags else np.hstack(dense),
        "boosting": np.hstack([*dense, *(bag[:, 1 : _MAX_BOOSTED_TOKENS + 1].toarray() for bag in bags)]),
    }


def _fit_head(
    name: ReferenceName,
    fit_estimator: Callable[[Head, _Sample], Any],
    head: Head,
    dataset: Dataset,
    folds: list[_Fold],
    max_rows: int,
) -> ReferenceFit:
    y_scores, threshold = [], None
    for fold in folds:
        rows = np.random.default_rng(0).permutation(fold.training_rows)[:max_rows]
        rows = rows[dataset.get_label_mask(head, rows)]
        features, (y_true, weights) = fold.features[name], dataset.take_targets(head, rows)
        sample_weights = weights if np.ptp(weights) else None  # weighted binning is much slower
        targets = y_true if head.column.transform == "none" else getattr(np, head.column.transform)(y_true)
        training = features[rows]
        estimators = [
            fit_estimator(head, _Sample(training, y, sample_weights, dataset.groups[rows]))
            if np.ptp(y)
            else y[0]
            for y in targets.T
        ]
        y_scores.append(_predict(head, estimators, features[fold.held_out_rows]))
        if head.tunes_threshold and threshold is None:
            threshold = tune_threshold(
                Outcome(head, y_true, _predict(head, estimators, training)), weights, []
            )
    is_sampled = max_rows < len(folds[0].training_rows)
    return ReferenceFit(
        name, head.name, np.concatenate(y_scores), threshold, max_rows if is_sampled else None
    )


def _fit_linear(head: Head, sample: _Sample) -> Any:
    if not head.column.labels:
        is_small = not sparse.issparse(sample.features) and sample.features.size <= _MAX_LEAVE_ONE_OUT_CELLS
        estimator = RidgeCV(np.logspace(-2, 4, 7)) if is_small else Ridge(alpha=10)
        return replace(sample, features=sample.features.astype(float)).fit(estimator)
    estimator, best_loss, best_alpha = (
        LogisticRegression(max_iter=200, tol=1e-3, warm_start=True),
        np.inf,
        1.0,
    )
    if parts := sample.split(head):
        training, validation = parts
        for alpha in _PENALTIES:
            probabilities = training.fit(estimator.set_params(alpha=alpha)).predict_proba(validation.features)
            loss = log_loss(
                validation.y, probabilities, sample_weight=validation.weights, labels=estimator.classes_
            )
            if loss >= best_loss:
                break
            best_loss, best_alpha = loss, alpha
    return sample.fit(estimator.set_params(alpha=best_alpha))


def _fit_boosting(head: Head, sample: _Sample, iteration_count: int) -> Any:
    """Stops early on some of the groups. A small table is then fitted again on all of them."""
    is_small = len(sample.y) <= _MAX_REFITTED_ROWS
    options = {
        "learning_rate": max(0.1, 8 / iteration_count),
        "max_iter": iteration_count,
        "min_samples_leaf": min(len(sample.y) // 20 + 2, 20),
        "early_stopping": False,
        "random_state": 0,
    }
    if sample.features.shape[1] > _MAX_FINELY_BINNED_FEATURES:  # each leaf's split costs features times bins
        options |= {"max_bins": 63, "max_leaf_nodes": 15 if is_small else 31}
    if head.column.labels:
        estimator = HistGradientBoostingClassifier(l2_regularization=1, **options)
    else:
        loss = "absolute_error" if head.column.objective == "mae" else "squared_error"
        estimator = HistGradientBoostingRegressor(loss=loss, **options)
    if (parts := sample.split(head)) is None:
        return sample.fit(estimator)
    training, validation = parts
    stopped = clone(estimator).set_params(early_stopping=True)
    training.fit(stopped, X_val=validation.features, y_val=validation.y, sample_weight_val=validation.weights)
    best_count = max(int(stopped.validation_score_.argmax()), 1)
    return sample.fit(estimator.set_params(max_iter=best_count)) if is_small else stopped


def _predict(head: Head, estimators: list[Any], features: Any) -> np.ndarray:
    """Returns `y_score`. A number in `estimators` stands for a target that was constant."""
    y_score = np.zeros((features.shape[0], head.units))
    for index, estimator in enumerate(estimators):
        is_constant = isinstance(estimator, np.number)
        if head.is_exclusive:
            labels = [estimator] if is_constant else estimator.classes_
            y_score[:, np.array(labels, int)] = 1 if is_constant else estimator.predict_proba(features)
        elif is_constant:
            y_score[:, index] = estimator
        else:
            y_score[:, index] = (
                estimator.predict_proba(features)[:, 1] if head.column.labels else estimator.predict(features)
            )
    if head.column.transform != "none":
        y_score = np.exp(y_score) if head.column.transform == "log" else np.expm1(y_score)
    return y_score.clip(*head.target_range)


def main() -> None:
    task: ReferenceTask = pickle.load(sys.stdin.buffer)
    signal.setitimer(signal.ITIMER_PROF, task.cpu_seconds)  # the signal's default action ends the process
    for fit in fit_references(task):
        pickle.dump(fit, sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
