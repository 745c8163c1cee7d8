"""Checking that an exported file, loaded again, computes the model's outputs."""

from typing import TYPE_CHECKING

import numpy as np

from paretune.data.dataset import Dataset
from paretune.metrics.scoring import Predictions, Scorer
from paretune.storage.records import ModelCard

if TYPE_CHECKING:
    from paretune.exporting.converters import Arrays, PredictFunction

_MAX_SAMPLE_ROWS = 200
_TOLERANCE = 1e-3  # runtimes round differently, and the error accumulates over the layers
_UNSEEN_STRING = "unseen 未知 é"


class VerificationError(Exception):
    """The message names the head that differs, and by how much."""


def sample_inputs(dataset: Dataset) -> dict[str, np.ndarray]:
    """Return a sample of the run's rows, then a row of missing values and a row of unseen strings."""
    row_count = len(dataset.weights)
    sample = dataset.take_model_inputs(np.r_[0 : row_count : row_count // _MAX_SAMPLE_ROWS + 1, 0, 0])
    for values in sample.values():
        if values.dtype == object:
            values[-2], values[-1] = "", _UNSEEN_STRING
        else:
            values[-2] = np.nan
    return sample


def verify_outputs(expected: Arrays, actual: Arrays, rows: slice = slice(None)) -> None:
    """Compare `actual` with `rows` of `expected`. The tolerance scales with each head's range."""
    for head, all_values in expected.items():
        values, finite = all_values[rows], all_values[np.isfinite(all_values)]
        if actual[head].shape != values.shape:
            raise VerificationError(f"{head!r} has shape {actual[head].shape} instead of {values.shape}")
        tolerance = _TOLERANCE * np.ptp(finite) if finite.size else 0
        if not np.allclose(actual[head], values, rtol=1000 * np.finfo(values.dtype).eps, atol=tolerance):
            raise VerificationError(f"{head!r} differs by up to {np.abs(actual[head] - values).max():.3g}")


def verify_test_scores(predict: PredictFunction, card: ModelCard, dataset: Dataset) -> None:
    """Compare with the card's test scores, which were computed before the model was saved."""
    rows = dataset.test_rows
    if not len(rows):
        return
    predictions = Predictions(rows, dict(predict(dataset.take_model_inputs(rows))))
    scorer = Scorer(dataset, (), {})
    for head in dataset.heads:
        metric = head.metrics[0]  # continuous in the predictions, unlike accuracy
        if (expected := card.test.get(f"{head.name}/{metric}")) is not None:
            score = scorer.compute_score(head, metric, predictions)
            scale = np.nanmean(np.abs(dataset.targets[head.name][rows]))
            rounding_error = 100 * np.finfo(head.column.float_type).eps * scale
            if not abs(score - expected) <= _TOLERANCE * expected + rounding_error:
                raise VerificationError(
                    f"the test {metric} of {head.name!r} is {score:.6g} instead of {expected:.6g}"
                )
