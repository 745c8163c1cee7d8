"""Detection of inputs that are copies of a target, which make every score meaningless."""

import numpy as np
import pandas as pd

from paretune.data.dataset import Dataset
from paretune.data.hints import WARNING, format_list, format_setting
from paretune.data.number_formats import MAX_CATEGORY_LEVELS

_SAMPLE_SIZE = 2_000
_MIN_ROWS = 20
_MIN_CORRELATION = 0.9999
_MAX_RELATIVE_IMPURITY = 0.03
_MAX_NAMED = 10


def describe_target_copies(dataset: Dataset) -> list[str]:
    """Notes from the non-test rows. A sole input is exempt, since it is meant to determine the targets."""
    if len(dataset.inputs) < 2:
        return []
    rows = np.random.default_rng(0).permutation(dataset.non_test_row_count)[:_SAMPLE_SIZE]
    inputs = {name: values[rows, 0] for name, values in dataset.inputs.items() if values.shape[1:] == (1,)}
    numeric_targets: dict[str, np.ndarray] = {}
    class_targets: dict[str, np.ndarray] = {}
    for head in dataset.heads:
        values = dataset.targets[head.name][rows, 0]
        codes = pd.factorize(values)[0]
        if not head.column.labels:
            numeric_targets[head.name] = values
        if head.is_stratified or (not head.column.labels and codes.max() < MAX_CATEGORY_LEVELS):
            class_targets[head.name] = np.where(codes < 0, np.nan, codes)
    pairs = _find_numeric_copies(inputs, numeric_targets) + _find_class_copies(inputs, class_targets)
    pairs = list(dict.fromkeys(pairs))
    notes = [
        f"{WARNING}The input {name!r} is a copy of the target {target!r}, or determines it, so the scores say "
        f"nothing about the other inputs. Unless it is known before the target is, give "
        f"{format_setting('inputs', name, 'ignore')}."
        for name, target in pairs[:_MAX_NAMED]
    ]
    if others := [name for name, _ in pairs[_MAX_NAMED:]]:
        notes.append(f"{WARNING}The inputs {format_list(others)} are copies of a target as well.")
    return notes


def _find_numeric_copies(
    inputs: dict[str, np.ndarray], targets: dict[str, np.ndarray]
) -> list[tuple[str, str]]:
    """Pairs whose ranks correlate almost perfectly, which covers other units, rounding and logarithms."""
    names = [name for name, values in inputs.items() if values.dtype != object]
    if not names or not targets:
        return []
    x = np.column_stack([inputs[name] for name in names])
    y = np.column_stack(list(targets.values()))
    pairs = []
    # Missing cells shift the ranks, so this only screens; each pair is then ranked on its common rows.
    for input_index, target_index in np.argwhere(np.abs(_correlate_ranks(x, y)) > 0.9):
        pair = np.column_stack([x[:, input_index], y[:, target_index]])
        pair = pair[~np.isnan(pair).any(axis=1)]
        if len(pair) < _MIN_ROWS or len(np.unique(pair[:, 1])) < 2:
            continue
        is_informative = pair[:, 1] != np.median(pair[:, 1])  # shared zeros are no evidence
        is_equal = np.isclose(pair[is_informative, 0], pair[is_informative, 1], rtol=1e-6, atol=0)
        if is_equal.mean() > 0.95 or abs(_correlate_ranks(pair[:, :1], pair[:, 1:])[0, 0]) > _MIN_CORRELATION:
            pairs.append((names[input_index], list(targets)[target_index]))
    return pairs


def _correlate_ranks(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Spearman's correlation of each column of `x` with each of `y`, over the rows that have both."""
    x, y = (pd.DataFrame(values).rank().pipe(lambda r: r - r.mean()).to_numpy() for values in (x, y))
    has_x, has_y = (~np.isnan(x)).astype(float), (~np.isnan(y)).astype(float)
    x, y = np.nan_to_num(x), np.nan_to_num(y)
    return x.T @ y / np.sqrt(((x**2).T @ has_y) * (has_x.T @ y**2)).clip(1e-12)


def _find_class_copies(
    inputs: dict[str, np.ndarray], targets: dict[str, np.ndarray]
) -> list[tuple[str, str]]:
    """Pairs in which rows with an equal input almost always have the same class."""
    if not targets:
        return []
    y = np.column_stack(list(targets.values()))
    baseline = _measure_impurity(y[:-1], y[1:])
    pairs = []
    for name, values in inputs.items():
        codes = pd.factorize(values, use_na_sentinel=False)[0]
        if codes.max() >= len(codes) / 4:  # too few rows share a value
            continue
        order = np.argsort(codes, kind="stable")
        is_same_value = np.diff(codes[order]) == 0
        impurity = _measure_impurity(y[order[:-1][is_same_value]], y[order[1:][is_same_value]])
        # A recoded target has about as many levels as classes. A subject's id has more, and is no copy.
        has_few_levels = codes.max() < 3 * (np.nanmax(y, axis=0, initial=0) + 1)
        is_copy = has_few_levels & (impurity <= _MAX_RELATIVE_IMPURITY * baseline) & (baseline * len(y) >= 10)
        pairs += [(name, target) for target, is_match in zip(targets, is_copy, strict=True) if is_match]
    return pairs


def _measure_impurity(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each head, the fraction of labeled row pairs whose classes differ; NaN if there are too few."""
    is_labeled = ~np.isnan(first + second)
    pair_counts = is_labeled.sum(axis=0)
    return (is_labeled & (first != second)).sum(axis=0) / np.where(
        pair_counts >= _MIN_ROWS, pair_counts, np.nan
    )
