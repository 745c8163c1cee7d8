"""Scores an exported model on new labeled rows, and compares the scores with those on its card."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, TypedDict

import numpy as np
import pandas as pd

from paretune.config.data import Dialect
from paretune.config.validation import is_code_reference
from paretune.data.dataset import Dataset
from paretune.data.heads import Head
from paretune.data.input_histograms import add_histograms
from paretune.data.outliers import is_far_from
from paretune.data.sources import TableLike
from paretune.errors import InputError
from paretune.inference.inputs import read_input_chunks, read_model_inputs
from paretune.inference.labeled_rows import LabeledRows
from paretune.inference.loading import call_model, find_containing_run, load_model, locate_model
from paretune.inference.shift import InputShift, ShiftDetector
from paretune.metrics.functions import METRICS
from paretune.metrics.predictions import Predictions
from paretune.metrics.scoring import CustomObjective, Scorer
from paretune.pareto.objective import Scores
from paretune.storage.directory import ROWS, load_dataset
from paretune.storage.records import ModelCard
from paretune.storage.run import Run
from paretune.user_code import UserCode

_MIN_STANDARD_ERRORS = 3  # not 2, since every head is tested
_MIN_ERROR_INCREASE = 0.1
_MAX_BOOTSTRAP_ROWS = 20_000
_MAX_BOOTSTRAP_CELLS = 200_000  # of a metric that sorts each label's column
_MAX_SHIFT_COUNT = 10
_MIN_OVERLAP_FRACTION = 0.05


class Bias(TypedDict):
    value: float  # the mean of the prediction minus the label
    standard_error: float | None


class EvaluationResult(TypedDict):
    """What `paretune.evaluate` returns. Scores are keyed "HEAD/METRIC", and absent where undefined."""

    model: str
    row_count: int  # with a label for at least one head
    label_counts: dict[str, int]  # by head
    scores: Scores
    standard_errors: Scores
    reference: Literal["test", "validation"]  # validation if the run kept no test rows
    reference_scores: Scores
    reference_standard_errors: Scores
    objectives: list[str]  # the key on which each head is compared
    worse: list[str]  # those of `objectives` that are clearly worse than the reference
    bias: dict[str, Bias]  # by numeric head
    shifted_inputs: list[InputShift]
    is_shift_measured: bool  # False if the card lacks the training distribution
    notes: list[str]


def evaluate_table(
    model_path: Path, table: TableLike, *, allow_code: bool, dialect: Dialect
) -> EvaluationResult:
    """See `paretune.evaluate`."""
    model_file, card = locate_model(model_path, allow_code=allow_code)
    run = Run(directory) if (directory := find_containing_run(model_file)) else None
    training = load_dataset(run) if run and (run.directory / ROWS).exists() else None
    card = _complete_card(card, run, training)
    rows, shifts, notes = _predict_rows(model_file, card, table, training, allow_code, dialect)
    dataset, predictions = rows.to_dataset()
    custom_objectives = _load_custom_objectives(run, rows) if run and allow_code else {}
    dataset = _drop_unavailable_metrics(dataset, custom_objectives, notes)
    thresholds = {head.name: head.threshold for head in card.heads if head.threshold is not None}
    result = EvaluationResult(
        model=card.name,
        row_count=rows.row_count,
        label_counts={head.name: rows.label_counts[head.name] for head in rows.heads},
        scores=Scorer(dataset, [], custom_objectives).compute_scores(predictions, thresholds),
        standard_errors=_estimate_standard_errors(dataset, predictions, thresholds, custom_objectives),
        reference="test" if card.test else "validation",
        reference_scores=card.test or card.validation,
        reference_standard_errors=card.test_standard_errors if card.test else card.validation_standard_errors,
        objectives=[f"{head.name}/{head.objective}" for head in dataset.head_columns],
        worse=[],
        bias={h.name: bias for h in dataset.heads if (bias := _compute_bias(dataset, h, predictions))},
        shifted_inputs=shifts[:_MAX_SHIFT_COUNT],
        is_shift_measured=all(column.histogram for column in card.inputs),
        notes=notes + _describe_rows(card, rows, predictions) + _describe_outliers(dataset, predictions),
    )
    for head, key in zip(dataset.head_columns, result["objectives"], strict=True):
        if _is_significantly_worse(result, key, head.objective, custom_objectives.get(head.name)):
            result["worse"].append(key)
    return result


def _complete_card(card: ModelCard, run: Run | None, training: Dataset | None) -> ModelCard:
    """Takes from the run directory what a card of format 1 lacks."""
    if run is None or card.format > 1:
        return card
    return card.model_copy(
        update={
            "inputs": add_histograms(training) if training else card.inputs,
            "weight_column": run.config.data.weights,
            "group_column": run.config.data.group,
            "empty_is_no_labels": [
                name for name, head in run.config.heads.items() if head.empty != "missing"
            ],
        }
    )


def _predict_rows(
    model_file: Path,
    card: ModelCard,
    table: TableLike,
    training: Dataset | None,
    allow_code: bool,
    dialect: Dialect,
) -> tuple[LabeledRows, list[InputShift], list[str]]:
    """Returns the rows with the model's outputs, the shifted inputs and the notes on the table."""
    rows = model = training_digests = None
    shift_detector, overlap_count = ShiftDetector(card.inputs), 0
    for chunk in read_input_chunks(card, table, dialect):
        rows = rows or LabeledRows(card, chunk)
        labeled, targets = rows.select_labeled(chunk)
        if not len(labeled):
            continue
        inputs = read_model_inputs(card, labeled)  # an invalid table is refused before TensorFlow is imported
        model = model or load_model(model_file, card, allow_code)
        rows.add(labeled, targets, call_model(model, card, inputs))
        shift_detector.update(inputs)
        if training:
            if training_digests is None:
                blocks = [
                    *map(training.inputs.__getitem__, inputs),
                    *map(training.targets.__getitem__, targets),
                ]
                training_digests = _hash_rows([block[: training.non_test_row_count] for block in blocks])
            overlap_count += int(
                _hash_rows([*inputs.values(), *targets.values()]).isin(training_digests).sum()
            )
    assert rows is not None  # the reader refuses a table without rows
    for head in rows.heads:
        unseen = rows.unseen_labels[head.name]
        if not rows.row_count and unseen:
            raise InputError(
                f"{chunk.name} has no row to score: {head.name!r} has labels such as {next(iter(unseen))!r}, "
                f"but the model's are {', '.join(map(repr, head.column.labels))}."
            )
    if not rows.row_count:
        raise InputError(f"{chunk.name} has no row to score: its target columns are empty.")
    notes = list(chunk.tables[0].notes)
    if overlap_count >= _MIN_OVERLAP_FRACTION * rows.row_count:
        notes.append(
            f"{overlap_count:,} of the {rows.row_count:,} rows equal a row that the model was trained or selected "
            "on, so the scores are optimistic."
        )
    return rows, shift_detector.find_shifts(), notes


def _hash_rows(blocks: Sequence[np.ndarray]) -> pd.Series:
    frames = [pd.DataFrame(block.reshape(len(block), -1)) for block in blocks]
    return pd.util.hash_pandas_object(pd.concat(frames, axis=1), index=False)


def _load_custom_objectives(run: Run, rows: LabeledRows) -> dict[str, CustomObjective]:
    """By head. A function cannot score a class that its head lacks."""
    objectives = {}
    for head in rows.heads:
        options = run.config.heads[head.name]
        if is_code_reference(options.objective) and not (head.is_exclusive and rows.unseen_labels[head.name]):
            reference = str(options.objective)
            if function := UserCode.read([reference], run.directory).load_function(reference):
                objectives[head.name] = CustomObjective(function, options.direction == "maximize")
    return objectives


def _drop_unavailable_metrics(
    dataset: Dataset, custom_objectives: Mapping[str, CustomObjective], notes: list[str]
) -> Dataset:
    """A head without its custom objective is compared on its first built-in metric. Appends to `notes`."""
    columns = []
    for column in dataset.head_columns:
        if column.objective not in METRICS and column.name not in custom_objectives:
            notes.append(
                f"{column.name}/{column.objective} is not computed. A custom objective needs the run directory, "
                "--allow-code and no unseen classes."
            )
            metrics = tuple(metric for metric in column.metrics if metric in METRICS)
            column = column.model_copy(update={"objective": metrics[0], "metrics": metrics})
        columns.append(column)
    return replace(dataset, head_columns=columns)


def _estimate_standard_errors(
    dataset: Dataset,
    predictions: Predictions,
    thresholds: Mapping[str, float],
    custom_objectives: Mapping[str, CustomObjective],
) -> Scores:
    """By a bootstrap over the groups. On a large table it resamples a subset, and scales the result."""
    errors = {}
    for head in dataset.heads:
        labeled_rows = predictions.rows[dataset.get_label_mask(head, predictions.rows)]
        groups = np.unique(dataset.groups[labeled_rows], return_inverse=True)[1]
        if (group_count := int(groups.max(initial=0)) + 1) < 2:
            continue
        ranks = np.random.default_rng(0).permutation(group_count)[groups]
        for metric in head.column.metrics:
            max_rows = min(
                _MAX_BOOTSTRAP_ROWS, _MAX_BOOTSTRAP_CELLS // (head.units if metric == "auc" else 1)
            )
            subset_size = min(max(group_count * max_rows // len(groups), 100), group_count)
            column = head.column.model_copy(update={"objective": metric})
            scorer = Scorer(replace(dataset, head_columns=[column]), [], custom_objectives)
            subset = Predictions(predictions.rows, {head.name: predictions.by_head[head.name]})
            resamples = scorer.bootstrap_scores(subset.take(labeled_rows[ranks < subset_size]), thresholds)
            for key, scores in resamples.items():
                if len(scores := scores[np.isfinite(scores)]) > 1:
                    errors[key] = float(scores.std(ddof=1) * math.sqrt(subset_size / group_count))
    return errors


def _compute_bias(dataset: Dataset, head: Head, predictions: Predictions) -> Bias | None:
    """Its standard error is the cluster-robust one over the groups."""
    residuals = (predictions.by_head[head.name] - dataset.targets[head.name])[:, 0]
    if head.column.labels or not (is_scored := np.isfinite(residuals)).any():
        return None
    residuals, weights = residuals[is_scored], dataset.weights[is_scored]
    bias = np.average(residuals, weights=weights)
    sums = np.bincount(pd.factorize(dataset.groups[is_scored])[0], weights * (residuals - bias))
    error = float(math.sqrt(len(sums)) * sums.std(ddof=1) / weights.sum()) if len(sums) > 1 else None
    return Bias(value=float(bias), standard_error=error)


def _is_significantly_worse(
    result: EvaluationResult, key: str, metric: str, custom: CustomObjective | None
) -> bool:
    """Whether the error has grown both beyond the noise and by a fraction that matters."""
    if not all(
        key in scores for scores in (result["scores"], result["standard_errors"], result["reference_scores"])
    ):
        return False
    maximize = custom.maximize if custom else METRICS[metric].maximize
    reference = result["reference_scores"][key]
    increase = (result["scores"][key] - reference) * (-1 if maximize else 1)
    reference_error = abs(1 - reference if maximize and not custom else reference)
    noise = math.hypot(result["standard_errors"][key], result["reference_standard_errors"].get(key, 0))
    return increase > max(_MIN_STANDARD_ERRORS * noise, _MIN_ERROR_INCREASE * reference_error)


def _describe_rows(card: ModelCard, rows: LabeledRows, predictions: Predictions) -> list[str]:
    notes = [
        f"The table has no {'label in' if column.name in rows.unseen_labels else 'column'} {column.name!r}, "
        "so that head is not scored."
        for column in card.heads
        if not rows.label_counts[column.name]
    ]
    for head in rows.heads:
        if unseen := rows.unseen_labels[head.name]:
            examples = ", ".join(repr(label[:60]) for label, _ in unseen.most_common(3))
            scoring_note = "They count as errors" if head.is_exclusive else "They are not scored"
            notes.append(
                f"Head {head.name!r}: {unseen.total():,} of the labels are unseen in training, such as {examples}. "
                f"{scoring_note}."
            )
        if count := np.count_nonzero(~np.isfinite(predictions.by_head[head.name]).all(axis=1)):
            notes.append(
                f"Head {head.name!r}: {count:,} predictions are not finite, so its scores are undefined."
            )
    if not all(column.histogram for column in card.inputs):
        notes.append(
            "This model is from release 0.1, and its export lacks the training distribution. To measure the shift of"
            " its inputs, evaluate the run directory."
        )
    if card.weight_column and not rows.weight_column:
        notes.append(f"The table has no column {card.weight_column!r}, so the new scores are not weighted.")
    if len(predictions.rows) < rows.row_count:
        notes.append(
            f"To bound the memory, the scores are on a random {len(predictions.rows):,} of the rows."
        )
    return notes


def _describe_outliers(dataset: Dataset, predictions: Predictions) -> list[str]:
    """One mistyped label can dominate a score and its standard error. Many far labels are drift instead."""
    notes = []
    for head in (head for head in dataset.heads if head.standardizes_targets):
        y_true, y_pred = dataset.targets[head.name][:, 0], predictions.by_head[head.name][:, 0]
        is_outlier = is_far_from(y_true, y_pred)
        if 0 < is_outlier.sum() <= 1 + len(y_true) // 100:
            errors = np.abs(y_true - y_pred)
            is_inlier = ~is_outlier & np.isfinite(errors)
            mae = (
                np.average(errors[is_inlier], weights=dataset.weights[is_inlier])
                if is_inlier.any()
                else np.nan
            )
            notes.append(
                f"Head {head.name!r}: {is_outlier.sum():,} of the labels, such as {y_true[is_outlier][0]:g}, lie far"
                f" outside the predictions, and may be typos. They are scored. Without them, the MAE is {mae:.4g}."
            )
    return notes
