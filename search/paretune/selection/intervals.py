"""Locally weighted conformal intervals (Lei et al., 2018) for the heads whose target is a number.

The half-width is a quantile of |residual| / scale over the validation rows, times the row's own scale. The
scale is a sparse log-linear model of |residual| on the inputs and the predictions. Each validation row's
scale comes from a fit on other blocks of rows, so fitting it does not narrow the intervals.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from paretune.config.columns import HeadColumn, InputColumn
from paretune.data.dataset import Dataset
from paretune.data.heads import make_head
from paretune.data.inputs import make_input
from paretune.metrics.predictions import Predictions
from paretune.storage.records import Coverage, IntervalModel, ScaleTerm

_LEVELS = (*(np.arange(5, 80, 5) / 100).tolist(), *(np.arange(80, 100) / 100).tolist(), 0.995, 0.999)
_REPORTED_LEVELS = (0.5, 0.8, 0.9, 0.95)
_MAX_ROWS, _MAX_FITTING_ROWS, _MAX_FITTING_CELLS = 20_000, 4000, 1_000_000
_MIN_ROWS, _MIN_FITTING_ROWS, _MAX_RESIDUALS = 2000, 300, 100_000
_MAX_TEST_CELLS = 10_000_000
_MAX_SCALE_INPUTS = 500  # a wider table's scale depends on the predictions alone
_FOLD_COUNT, _BLOCK_COUNT = 4, 60
_MAX_ROUND_COUNT, _MAX_TOTAL_ROUND_COUNT = 16, 96
_STEP_SIZE = 0.7
_MAX_RATIO = 6.0  # of a residual to its scale, so that no single row selects a term
_MAX_INDICATOR_COUNT = 12  # for each category column
_MIN_INDICATOR_ROWS = 10
_KNOT_LEVELS = np.linspace(0.02, 0.98, 9)
_EXTRAPOLATION_TOLERANCE = 0.2  # as a fraction of a column's training range
_MAX_EXTRAPOLATION_FACTOR = 10.0

type Arrays = Mapping[str, np.ndarray]


def fit_intervals(dataset: Dataset, validation: Predictions, test: Predictions) -> dict[str, IntervalModel]:
    """By head. `test` takes no part in the fit: it only measures the coverage."""
    heads = [head for head in dataset.heads if not head.column.labels]
    if not heads:
        return {}
    columns = dataset.input_columns if len(dataset.input_columns) <= _MAX_SCALE_INPUTS else []
    # The driver does this for each exported model, so the rows and rounds shrink as the heads grow.
    max_rows = min(max(_MAX_RESIDUALS // len(heads), _MIN_ROWS), _MAX_ROWS)
    validation = _sample_rows(validation, max_rows)
    test = _sample_rows(test, min(_MAX_TEST_CELLS // len(dataset.input_columns), max_rows))
    fitting_row_count = _MAX_FITTING_CELLS // ((len(columns) + len(heads)) * len(heads))
    fitting = _sample_rows(validation, min(max(fitting_row_count, _MIN_FITTING_ROWS), _MAX_FITTING_ROWS))
    round_count = min(max(_MAX_TOTAL_ROUND_COUNT // len(heads), 2), _MAX_ROUND_COUNT)
    basis = _Basis(dataset, columns, fitting)
    inputs, test_inputs = (_RowView(dataset.inputs, part.rows) for part in (validation, test))
    test_factors = get_extrapolation_factors(dataset.input_columns, test_inputs, len(test.rows))
    groups = np.unique(dataset.groups[validation.rows])
    # Rows of one group, and neighbours in an ordered table, share their errors, so they form one block.
    blocks, fitting_blocks = (
        groups.searchsorted(dataset.groups[part.rows]) * min(_BLOCK_COUNT, len(groups)) // len(groups)
        for part in (validation, fitting)
    )
    folds = blocks % _FOLD_COUNT
    models = {}
    for head in heads:
        residuals = _get_residuals(dataset, head.name, fitting)
        *fold_terms, terms = basis.fit_terms(residuals, fitting_blocks, round_count)
        scores = _get_residuals(dataset, head.name, validation)
        for fold, out_of_fold_terms in enumerate(fold_terms):
            scales = _compute_scales(out_of_fold_terms, inputs, validation.by_head)
            scores[folds == fold] /= scales[folds == fold]
        scores = np.sort(scores[np.isfinite(scores)])
        ranks = {level: math.ceil(round((len(scores) + 1) * level, 6)) for level in _LEVELS}
        quantiles = {level: float(scores[rank - 1]) for level, rank in ranks.items() if rank <= len(scores)}
        model = IntervalModel(row_count=len(scores), quantiles=quantiles, scale_terms=terms)
        if len(test.rows):
            y_true = dataset.targets[head.name][test.rows, 0]
            model.test_coverage = _measure_coverage(
                model, head.column, y_true, test_inputs, test, test_factors
            )
        models[head.name] = model
    return models


def compute_bounds(
    model: IntervalModel, head: HeadColumn, level: float, inputs: Arrays, outputs: Arrays, factors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The lower and upper bounds, each (rows,). `factors` come from `get_extrapolation_factors`."""
    quantile = np.interp(level, [0, *model.quantiles], [0, *model.quantiles.values()])
    half_widths = quantile * factors * _compute_scales(model.scale_terms, inputs, outputs)
    y_pred, (low, high) = outputs[head.name][:, 0], make_head(head).target_range
    return (y_pred - half_widths).clip(low, high), (y_pred + half_widths).clip(low, high)


def get_extrapolation_factors(columns: Sequence[InputColumn], inputs: Arrays, row_count: int) -> np.ndarray:
    """No residual was seen outside the training range, so the width grows with the distance from it."""
    distances = np.zeros(row_count)
    for column in columns:
        if column.minimum is not None and column.maximum is not None and column.maximum > column.minimum:
            values = inputs[column.name][:, 0].astype(float)
            excess = np.maximum(column.minimum - values, values - column.maximum)
            distances = np.fmax(
                distances, excess / (column.maximum - column.minimum) - _EXTRAPOLATION_TOLERANCE
            )
    return np.minimum(1 + distances, _MAX_EXTRAPOLATION_FACTOR)


def _compute_scales(terms: Sequence[ScaleTerm], inputs: Arrays, outputs: Arrays) -> np.ndarray:
    log_scales = np.zeros(len(next(iter(outputs.values()))))
    for term in terms:
        log_scales += _evaluate_term(term, (outputs if term.is_output else inputs)[term.column][:, 0])
    return np.exp(log_scales)


def _evaluate_term(term: ScaleTerm, cells: np.ndarray) -> np.ndarray:
    if term.label is not None:
        return np.where(cells == term.label, term.values[0], term.default)
    return np.where(np.isnan(cells), term.default, np.interp(cells, term.knots, term.values))


class _Basis:
    """Candidate terms, each with mean 0 and variance 1 on the fitting rows."""

    def __init__(self, dataset: Dataset, columns: Sequence[InputColumn], fitting: Predictions) -> None:
        self._terms: list[dict[str, Any]] = []
        self._columns: list[np.ndarray] = []
        for head in dataset.heads:
            if head.units == 1:
                self._add_number(head.name, fitting.by_head[head.name][:, 0], is_output=True)
        for column in columns:
            if make_input(column).is_numeric:
                self._add_number(column.name, dataset.inputs[column.name][fitting.rows, 0], is_output=False)
            elif make_input(column).is_category:
                cells = dataset.inputs[column.name][fitting.rows, 0]
                codes, labels = pd.factorize(cells)
                counts = np.bincount(codes)
                for code in np.argsort(-counts, kind="stable")[:_MAX_INDICATOR_COUNT]:
                    if _MIN_INDICATOR_ROWS <= counts[code] <= len(cells) - _MIN_INDICATOR_ROWS:
                        fields = {"column": column.name, "label": labels[code]}
                        self._add_term(fields, codes == code, np.ones(1), 0.0)
        self._matrix = np.array(self._columns, np.float32).reshape(-1, len(fitting.rows))  # (terms, rows)

    def _add_number(self, name: str, cells: np.ndarray, *, is_output: bool) -> None:
        """A linear and a quadratic function of the cell's rank, and an indicator of a missing cell."""
        is_missing = ~np.isfinite(cells)
        ordered = np.sort(cells[~is_missing]).astype(float)
        if not len(ordered):
            return
        knots = np.unique(ordered[(_KNOT_LEVELS * len(ordered)).astype(int)])
        ranks = (ordered.searchsorted(knots, "left") + ordered.searchsorted(knots, "right")) / len(
            ordered
        ) - 1
        fields = {"column": name, "is_output": is_output, "knots": knots}
        for values in (ranks, ranks**2)[: len(knots) - 1]:
            default = float(values.mean())
            self._add_term(
                fields, np.where(is_missing, default, np.interp(cells, knots, values)), values, default
            )
        if is_missing.sum() >= _MIN_INDICATOR_ROWS:
            self._add_term(fields, is_missing, np.zeros(len(knots)), 1.0)

    def _add_term(
        self, fields: dict[str, Any], column: np.ndarray, values: np.ndarray, default: float
    ) -> None:
        mean, deviation = column.mean(), column.std()
        if deviation > 1e-6:
            self._columns.append((column - mean) / deviation)
            self._terms.append(
                fields | {"values": (values - mean) / deviation, "default": (default - mean) / deviation}
            )

    def fit_terms(self, residuals: np.ndarray, blocks: np.ndarray, round_count: int) -> list[list[ScaleTerm]]:
        """One fit without each fold, then one on all rows: componentwise boosting of the gamma deviance."""
        masks = (blocks % _FOLD_COUNT != np.arange(_FOLD_COUNT + 1)[:, None]) & np.isfinite(
            residuals
        )  # (fits, rows)
        counts, fit_indexes = np.maximum(masks.sum(axis=1, keepdims=True), 1), np.arange(len(masks))
        ratios = np.where(masks, residuals, 0)
        coefficients = np.zeros((len(masks), len(self._terms)))
        # About the largest z-score that as many unrelated terms would reach.
        min_z_score = math.sqrt(2 * math.log(len(self._terms) + 10))
        for _ in range(round_count if self._terms else 0):
            ratios /= np.maximum(ratios.sum(axis=1, keepdims=True) / counts, 1e-300)
            gradients = np.minimum(ratios, _MAX_RATIO)
            gradients = masks * (gradients - gradients.sum(axis=1, keepdims=True) / counts)
            # Not a matrix product: BLAS threads wait for each other while the workers hold every core.
            slopes = np.einsum("fr,tr->ft", gradients.astype(np.float32), self._matrix) / counts
            block_sums = np.array([np.bincount(blocks, row, _BLOCK_COUNT) for row in gradients])
            variances = np.maximum((gradients**2).sum(axis=1), (block_sums**2).sum(axis=1))
            standard_errors = np.sqrt(variances)[:, None] / counts
            # A term that is in the model already can be refined without passing the threshold again.
            thresholds = np.where(coefficients == 0, min_z_score, 1.0) * standard_errors
            slopes = np.where(np.abs(slopes) > thresholds, slopes, 0)
            if not slopes.any():
                break
            best = np.abs(slopes).argmax(axis=1)
            # A rare indicator is large where it is set, and a full step would overshoot there.
            limits = 1 / np.abs(self._matrix[best]).max(axis=1)
            steps = (_STEP_SIZE * slopes[fit_indexes, best]).clip(-limits, limits)
            coefficients[fit_indexes, best] += steps
            ratios *= np.exp(-steps[:, None] * self._matrix[best])
        return [
            [self._make_term(index, row[index]) for index in np.flatnonzero(row).tolist()]
            for row in coefficients
        ]

    def _make_term(self, index: int, coefficient: float) -> ScaleTerm:
        fields = self._terms[index]
        scaled = {name: np.round(coefficient * fields[name], 5).tolist() for name in ("values", "default")}
        return ScaleTerm.model_validate(fields | scaled)


class _RowView(dict[str, np.ndarray]):
    """Takes `rows` of a column on first use: a wide table has thousands that no term reads."""

    def __init__(self, arrays: Arrays, rows: np.ndarray) -> None:
        self._arrays, self._rows = arrays, rows

    def __missing__(self, name: str) -> np.ndarray:
        return self._arrays[name][self._rows]


def _sample_rows(predictions: Predictions, max_count: int) -> Predictions:
    if len(predictions.rows) <= max_count:
        return predictions
    indexes = np.random.default_rng(0).choice(len(predictions.rows), max_count, replace=False)
    return predictions.take(np.sort(indexes))


def _get_residuals(dataset: Dataset, head: str, predictions: Predictions) -> np.ndarray:
    """Absolute, and NaN for a row without a label."""
    return np.abs(dataset.targets[head][predictions.rows, 0] - predictions.by_head[head][:, 0].astype(float))


def _measure_coverage(
    model: IntervalModel,
    head: HeadColumn,
    y_true: np.ndarray,
    inputs: Arrays,
    test: Predictions,
    factors: np.ndarray,
) -> dict[float, Coverage]:
    is_used = np.isfinite(y_true) & np.isfinite(test.by_head[head.name][:, 0])
    coverage = {}
    for level in (level for level in _REPORTED_LEVELS if level in model.quantiles and is_used.any()):
        lower, upper = compute_bounds(model, head, level, inputs, test.by_head, factors)
        coverage[level] = Coverage(
            fraction=float(((lower <= y_true) & (y_true <= upper))[is_used].mean()),
            mean_width=float((upper - lower)[is_used].mean()),
            row_count=int(is_used.sum()),
        )
    return coverage
