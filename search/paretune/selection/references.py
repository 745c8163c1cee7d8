"""The rows on which scikit-learn's reference models are fitted, and their comparison with a model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from paretune.data.dataset import Dataset, Split
from paretune.data.inputs import make_input
from paretune.metrics.predictions import Predictions
from paretune.metrics.scoring import Scorer
from paretune.search.budget import Budget
from paretune.selection.noise import ScoredPredictions
from paretune.storage.records import Difference, ModelCard, ReferenceModel, ReferenceName

_TIME_FRACTION, _MIN_CPU_SECONDS, _MAX_CPU_SECONDS = 0.06, 3.0, 120.0
_MAX_TRAINING_ROWS, _MAX_TRAINING_CELLS, _MAX_HELD_OUT_CELLS = 100_000, 10_000_000, 20_000_000
_TEXT_CELLS = 1000  # what a text costs, in numeric cells


@dataclass(frozen=True)
class ReferenceTask:
    dataset: Dataset  # only the rows that are needed
    folds: list[tuple[np.ndarray, np.ndarray]]  # training and held-out rows of `dataset`
    held_out_rows: np.ndarray  # those of all folds, as rows of the run's dataset
    max_training_rows: int | None  # set if the training rows are a sample
    cpu_seconds: float


@dataclass(frozen=True)
class ReferenceFit:
    name: ReferenceName
    head: str
    y_score: np.ndarray  # on `ReferenceTask.held_out_rows`
    threshold: float | None
    max_training_rows: int | None


def make_reference_task(dataset: Dataset, budget: Budget, *, reevaluates: bool) -> ReferenceTask | None:
    """Holds out the test rows or, without any, the front's validation rows. None if those are too many."""
    if len(dataset.test_rows):
        folds = [(dataset.get_training_rows(Split("refit")), dataset.test_rows)]
    else:
        splits = dataset.get_splits("finals" if reevaluates else "search")
        folds = [(dataset.get_training_rows(split), dataset.get_validation_rows(split)) for split in splits]
    cell_count = sum(head.units for head in dataset.heads)
    cell_count += sum(
        _TEXT_CELLS if make_input(c).is_text else math.prod(c.shape) for c in dataset.input_columns
    )
    held_out_rows = np.concatenate([held_out for _, held_out in folds])
    if len(held_out_rows) * cell_count > _MAX_HELD_OUT_CELLS:
        return None
    max_rows, rng = min(_MAX_TRAINING_CELLS // cell_count + 1, _MAX_TRAINING_ROWS), np.random.default_rng(0)
    is_sampled = len(folds[0][0]) > max_rows
    if is_sampled:
        folds = [(rng.permutation(training)[:max_rows], held_out) for training, held_out in folds]
    rows = np.unique(np.concatenate([part for fold in folds for part in fold]))
    return ReferenceTask(
        dataset.take_rows(rows),
        [(rows.searchsorted(training), rows.searchsorted(held_out)) for training, held_out in folds],
        held_out_rows,
        max_rows if is_sampled else None,
        float(np.clip(_TIME_FRACTION * budget.planned_seconds, _MIN_CPU_SECONDS, _MAX_CPU_SECONDS)),
    )


def compare_references(
    scorer: Scorer,
    card: ModelCard,
    held_out: Predictions,
    task: ReferenceTask | None,
    fits: Sequence[ReferenceFit],
) -> dict[ReferenceName, ReferenceModel]:
    """`held_out` holds the predictions of the model of `card`. A head without a fit gets no score."""
    references = {name: ReferenceModel() for name in get_args(ReferenceName)}
    if task is None or not np.array_equal(np.sort(task.held_out_rows), held_out.rows):
        return references
    order, model = task.held_out_rows.argsort(), ScoredPredictions(scorer, held_out, card.thresholds)
    objective_keys = {head.name: f"{head.name}/{head.objective}" for head in card.heads}
    for name in dict.fromkeys(fit.name for fit in fits):
        model_fits = [fit for fit in fits if fit.name == name]
        # The scorer needs every head, so the model's own predictions fill in for the missing ones.
        by_head = held_out.by_head | {fit.head: fit.y_score[order] for fit in model_fits}
        thresholds = {fit.head: fit.threshold for fit in model_fits if fit.threshold is not None}
        reference = ScoredPredictions(scorer, Predictions(held_out.rows, by_head), thresholds)
        differences = model.subtract(reference)
        keys = [key for fit in model_fits if (key := objective_keys[fit.head]) in differences]
        references[name] = ReferenceModel(
            scores={key: reference.scores[key] for key in keys},
            differences={
                key: Difference(
                    value=differences[key].value,
                    standard_error=math.hypot(
                        differences[key].standard_error, card.seed_standard_errors.get(key, 0)
                    ),
                )
                for key in keys
            },
            max_training_rows=min(
                filter(None, [task.max_training_rows, *(fit.max_training_rows for fit in model_fits)]),
                default=None,
            ),
        )
    return references
