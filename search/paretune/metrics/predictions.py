"""A model's predictions for some rows of a dataset."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Predictions:
    rows: np.ndarray
    by_head: dict[str, np.ndarray]  # `y_score`, (rows, units): probabilities, or values in the table's units
    # By "HEAD/METRIC": replaces `by_head` for that metric. The dummy predictor has a constant for each.
    by_metric: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def concatenate(cls, parts: Sequence[Predictions]) -> Predictions:
        """Returns the rows of all `parts`, in the dataset's order."""
        rows = np.concatenate([part.rows for part in parts])
        merged = parts[0] if len(parts) == 1 else cls._merge(parts, rows, np.concatenate)
        return merged if (np.diff(rows) > 0).all() else merged.take(rows.argsort())

    @classmethod
    def average(cls, parts: Sequence[Predictions]) -> Predictions:
        return cls._merge(parts, parts[0].rows, _average_arrays)

    @classmethod
    def _merge(
        cls, parts: Sequence[Predictions], rows: np.ndarray, merge: Callable[[list[np.ndarray]], np.ndarray]
    ) -> Predictions:
        return cls(
            rows,
            {name: merge([part.by_head[name] for part in parts]) for name in parts[0].by_head},
            {key: merge([part.by_metric[key] for part in parts]) for key in parts[0].by_metric},
        )

    def take(self, selection: np.ndarray | slice) -> Predictions:
        return Predictions(
            self.rows[selection],
            {name: take_rows(values, selection) for name, values in self.by_head.items()},
            {key: take_rows(values, selection) for key, values in self.by_metric.items()},
        )


def take_rows(values: np.ndarray, selection: np.ndarray | slice) -> np.ndarray:
    """Returns `values[selection]`. A broadcast constant stays a view."""
    if len(values) and values.strides[0] == 0:
        return np.broadcast_to(values[0], (len(values[selection, 0]), values.shape[1]))
    return values[selection]


def _average_arrays(arrays: list[np.ndarray]) -> np.ndarray:
    """Unlike `np.mean`, it does not stack its operands."""
    total = arrays[0].copy()
    for array in arrays[1:]:
        total += array
    total /= len(arrays)
    return total
