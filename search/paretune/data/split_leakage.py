"""A cheap test of whether a random split leaks through a subject or a time.

A small forest predicts held-out subjects, or later rows, as under a split on the column. Each prediction is
then corrected by the residuals of the other rows of its subject, or of its neighbors in time, which a random
split would put into training. The split leaks if that lowers the error clearly.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from paretune.data.heads import Head

_MAX_ROWS = 3_000
_MIN_SAMPLED_GROUPS = 40
_MAX_FEATURES = 64
_MAX_HEADS = 16
_MAX_CLASSES = 10
_TEXT_FEATURES = 16
_TREE_COUNT = 20
_WINDOW_SIZES = (3, 15)
_MIN_SQUARED_ERROR = 0.005  # of the target's variance; differences below it do not matter
_MIN_ERROR_RATIO = 1.2  # of squared errors
_MIN_T_STATISTIC = 2


def measure_leakage(
    inputs: Mapping[str, np.ndarray],
    heads: Sequence[Head],
    targets: Mapping[str, np.ndarray],
    rows: np.ndarray,
    keys: np.ndarray,
    is_time: bool,
) -> float:
    """Returns how many times larger the error of the most affected head is under a split on `keys`.

    0 if no head's error is significantly larger. Only `rows` are used. `keys` holds each row's group
    number, or its time. The result does not depend on the search's seed.
    """
    from sklearn.ensemble import ExtraTreesRegressor  # deferred: most tables have no column to test

    rng = np.random.default_rng(0)
    rows = _sample_rows(rows, None if is_time else keys, rng)
    blocks = [_encode_target(head, targets[head.name][rows]) for head in heads[:_MAX_HEADS]]
    x, y, keys = _encode_inputs(inputs, rows, rng), np.hstack(blocks), keys[rows]
    forest = ExtraTreesRegressor(_TREE_COUNT, min_samples_leaf=2, max_features=0.5, random_state=0)
    residuals = np.full(y.shape, np.nan)
    for is_training, is_held_out in _iterate_folds(keys, is_time, rng):
        if is_training.sum() >= 10 and is_held_out.any():
            forest.fit(x[is_training], np.nan_to_num(y[is_training]).squeeze())
            residuals[is_held_out] = y[is_held_out] - forest.predict(x[is_held_out]).reshape(-1, y.shape[1])
    order = np.lexsort((rng.random(len(keys)), keys))  # the file may be sorted by a target within a time
    frame = pd.DataFrame(residuals[order])
    if is_time:
        neighborhoods = [frame.rolling(size, min_periods=0, center=True) for size in _WINDOW_SIZES]
        totals = [(window.sum(), window.count()) for window in neighborhoods]
    else:
        groups = frame.groupby(keys[order])
        totals = [(groups.transform("sum"), groups.transform("count"))]
    starts = np.cumsum([0, *(block.shape[1] for block in blocks[:-1])])
    # The count includes the row itself, which shrinks the mean of the others towards 0.
    corrections = [(sums - frame) / counts for sums, counts in totals]
    ratios = [
        _compare_errors(frame.to_numpy(), (frame - correction).to_numpy(), starts)
        for correction in corrections
    ]
    return max(ratios)


def _sample_rows(rows: np.ndarray, groups: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Whole groups are preferred, since a sample of single rows would hide the leak."""
    if groups is not None and len(rows) > _MAX_ROWS:
        distinct = np.unique(groups[rows])
        group_count = max(_MIN_SAMPLED_GROUPS, len(distinct) * _MAX_ROWS // len(rows))
        rows = rows[np.isin(groups[rows], rng.permutation(distinct)[:group_count])]
    return np.sort(rng.permutation(rows)[:_MAX_ROWS])


def _iterate_folds(
    keys: np.ndarray, is_time: bool, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields the masks of the training and the held-out rows of a split on `keys`."""
    if is_time:
        for start, stop in itertools.pairwise([*np.quantile(keys, [0.4, 0.7]), np.inf]):
            yield keys < start, (keys >= start) & (keys < stop)
        return
    codes = pd.factorize(keys)[0]
    folds = rng.permutation(codes.max() + 1)[codes] % 3
    for fold in range(3):
        yield folds != fold, folds == fold


def _compare_errors(residuals: np.ndarray, corrected: np.ndarray, head_starts: np.ndarray) -> float:
    """The largest significant ratio of a head's root mean squared errors, or 0. Shapes are (rows, columns)."""
    before, after = (pd.DataFrame(np.add.reduceat(x**2, head_starts, axis=1)) for x in (residuals, corrected))
    offset = after.mean() + _MIN_SQUARED_ERROR
    ratios = (before.mean() + _MIN_SQUARED_ERROR) / offset
    gains = np.log((before + offset) / (after + offset))  # the logarithm limits the weight of extreme rows
    is_leaking = (ratios > _MIN_ERROR_RATIO) & (gains.mean() > _MIN_T_STATISTIC * gains.sem())
    return float(np.sqrt(ratios.where(is_leaking, 0).max()))


def _encode_inputs(
    inputs: Mapping[str, np.ndarray], rows: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Ranks of the numbers and codes of the labels; free text as hashed word counts."""
    from sklearn.feature_extraction.text import HashingVectorizer

    names, blocks = list(inputs), []
    for index in np.sort(rng.permutation(len(names))[:_MAX_FEATURES]):
        values = inputs[names[index]][rows].reshape(len(rows), -1)
        if values.dtype != object:
            columns = rng.permutation(values.shape[1])[:_MAX_FEATURES]
            blocks.append(pd.DataFrame(values[:, columns]).rank().fillna(0).to_numpy())
        elif (codes := pd.factorize(values[:, 0], sort=True)[0]).max() < len(rows) / 2:
            blocks.append(rng.permutation(codes.max() + 1)[codes, None])
        else:
            vectorizer = HashingVectorizer(n_features=_TEXT_FEATURES)
            blocks.append(vectorizer.transform(text[:300] for text in values[:, 0]).toarray())
    return np.hstack(blocks)


def _encode_target(head: Head, targets: np.ndarray) -> np.ndarray:
    """Centered columns of total variance 1, with NaN for a missing label."""
    is_labeled = ~np.isnan(targets[:, 0])
    if not is_labeled.any():
        return np.full((len(targets), 1), np.nan)
    values = head.expand_targets(targets[is_labeled]).astype(float)
    if head.column.labels:
        values = values[:, np.argsort(-values.sum(axis=0), kind="stable")[:_MAX_CLASSES]]
    else:
        values = values.clip(*np.quantile(values, [0.02, 0.98], method="nearest"))
    encoded = np.full((len(targets), values.shape[1]), np.nan)
    encoded[is_labeled] = (values - values.mean(axis=0)) / (np.sqrt(values.var(axis=0).sum()) or 1)
    return encoded
