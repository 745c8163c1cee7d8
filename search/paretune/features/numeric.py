"""The encoding of the numeric inputs, vectorized over the columns.

Piecewise-linear and periodic encodings follow Gorishniy et al. (2022), with fixed instead of learned
frequencies. The smooth clip is RealMLP's (Holzmüller et al., 2024).
"""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from paretune.data.ops import Ops, Tensor

_MAX_BINS = 48
_MAX_TOTAL_BINS = 384  # over all columns: the first layer's cost grows with it
_MAX_BINNED_CELLS = 100_000_000
_MAX_FITTING_ROWS = 100_000
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class NumericEncoding:
    median: np.ndarray  # (columns,): replaces NaN
    missing_columns: np.ndarray  # indexes of the columns that get a missing-value indicator
    lower: np.ndarray  # (columns,): values are clipped to [lower, upper]
    upper: np.ndarray
    center: np.ndarray
    inverse_scale: np.ndarray  # 0 for a column that is constant in training
    has_smooth_clip: bool
    bins: dict[str, np.ndarray]  # column, left, width and mean of each bin; empty unless piecewise
    sinusoids: dict[str, np.ndarray]  # column and frequency of each; empty unless periodic

    @classmethod
    def fit(
        cls, method: str, training_values: np.ndarray, max_z_scores: np.ndarray, table_row_count: int = 0
    ) -> Self:
        """Fits on `training_values`, (rows, columns), with NaN for an empty cell.

        A column is clipped at its `max_z_scores` entry or at its training range, whichever is wider.
        """
        row_count, column_count = training_values.shape
        total_bins = min(_MAX_TOTAL_BINS, _MAX_BINNED_CELLS // max(row_count, table_row_count))
        bin_count = int(np.clip(min(total_bins // column_count, row_count // 12), 1, _MAX_BINS))
        missing_columns = np.flatnonzero(np.isnan(training_values).any(axis=0))
        values = training_values[:: row_count // _MAX_FITTING_ROWS + 1].astype(np.float64)
        incomplete = values[:, missing_columns]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # for an all-NaN column
            fill_values = np.nan_to_num(np.nanmedian(incomplete, axis=0)).astype(np.float32)
        values[:, missing_columns] = np.where(np.isnan(incomplete), fill_values, incomplete)

        minimum, tail_low, quartile_low, median, quartile_high, tail_high, maximum = _compute_quantiles(
            values, np.array([0, 0.02, 0.25, 0.5, 0.75, 0.98, 1])
        )
        median = median.astype(np.float32)
        center, scale, extent = values.mean(axis=0), values.std(axis=0), maximum - minimum
        iqr, is_clipped = quartile_high - quartile_low, np.isfinite(max_z_scores)
        # A column that is mostly one value gives no evidence of a trend to extrapolate.
        radius = np.full(column_count, np.inf)
        np.multiply(max_z_scores, scale * (iqr > 0), out=radius, where=is_clipped)
        lower = np.fmin(center - radius, np.fmin.reduce(training_values, axis=0))
        upper = np.fmax(center + radius, np.fmax.reduce(training_values, axis=0))

        is_robust = method in ("robust", "periodic")
        if is_robust:
            center, scale = median, np.where(iqr > 0, iqr, extent / 2)
        else:  # the z-score of a nearly constant column's rare value grows with the square root of the rows
            scale = np.where(is_clipped & (tail_low == tail_high), extent / 2, scale)
        return cls(
            median,
            missing_columns,
            lower.clip(-_FLOAT32_MAX).astype(np.float32),
            upper.clip(max=_FLOAT32_MAX).astype(np.float32),
            center.astype(np.float32),
            np.divide(1, scale, out=np.zeros(column_count), where=extent > 0).astype(np.float32),
            has_smooth_clip=is_robust,
            bins=_fit_bins(values, bin_count) if method == "piecewise" and bin_count > 1 else {},
            sinusoids=_make_sinusoids(column_count, bin_count) if method == "periodic" else {},
        )

    def encode_values(self, ops: Ops, values: Tensor) -> list[Tensor]:
        """Maps (rows, columns) to blocks of dense features."""
        is_missing = ops.isnan(values)
        values = ops.minimum(ops.maximum(ops.where(is_missing, self.median, values), self.lower), self.upper)
        scaled = (values - self.center) * self.inverse_scale
        if self.has_smooth_clip:
            scaled = scaled / ops.sqrt(ops.square(scaled) / 9 + 1)
        blocks = [scaled]
        if len(self.missing_columns):
            blocks.append(ops.take(ops.cast(is_missing, "float32"), self.missing_columns, axis=1))
        if bins := self.bins:
            positions = (ops.take(values, bins["column"], axis=1) - bins["left"]) / bins["width"]
            blocks.append(ops.clip(positions, 0.0, 1.0) - bins["mean"])
        if sinusoids := self.sinusoids:
            angles = ops.take(scaled, sinusoids["column"], axis=1) * sinusoids["frequency"]
            blocks += [ops.sin(angles) * 0.5, ops.cos(angles) * 0.5]
        return blocks


def _compute_quantiles(values: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Equals `np.quantile(values, levels, axis=0)` for float32 values, and is several times faster."""
    ordered = np.ascontiguousarray(values.T, np.float32)
    ordered.sort()
    positions = levels * (len(values) - 1)
    below, above = (
        ordered[:, round_index(positions).astype(int)].astype(float) for round_index in (np.floor, np.ceil)
    )
    return (below + (above - below) * (positions % 1)).T


def _make_sinusoids(column_count: int, bin_count: int) -> dict[str, np.ndarray]:
    octave_count = int(np.clip(bin_count // 2, 1, 5))
    return {
        "column": np.repeat(np.arange(column_count), octave_count),
        "frequency": np.tile(2.0 ** np.arange(octave_count), column_count).astype(np.float32),
    }


def _fit_bins(values: np.ndarray, bin_count: int) -> dict[str, np.ndarray]:
    all_edges = [_merge_close_edges(_fit_edges(column, bin_count)) for column in values.T]
    columns = np.repeat(np.arange(len(all_edges)), [max(len(edges) - 1, 0) for edges in all_edges])
    if not len(columns):
        return {}
    left = np.concatenate([edges[:-1] for edges in all_edges])
    width = np.concatenate([np.diff(edges) for edges in all_edges])
    mean = np.clip((values[:4096, columns] - left) / width, 0, 1).mean(axis=0).astype(np.float32)
    return {"column": columns, "left": left, "width": width, "mean": mean}


def _fit_edges(column: np.ndarray, bin_count: int) -> np.ndarray:
    unique_values = np.unique(column.astype(np.float32))
    if len(unique_values) <= 2:
        return unique_values[:0]
    if len(unique_values) <= bin_count + 1:
        return unique_values
    edges = np.unique(np.quantile(column, np.linspace(0, 1, bin_count + 1)).astype(np.float32))
    # Quantiles coincide where one value fills most rows. Those bins go to the other values.
    levels = np.linspace(0, 1, bin_count + 3 - len(edges))
    return np.union1d(edges, np.quantile(unique_values, levels, method="nearest"))


def _merge_close_edges(edges: np.ndarray) -> np.ndarray:
    """A bin as narrow as a rounding error, as between two cosines of a weekday, differs between runtimes."""
    return edges[np.diff(edges, prepend=-np.inf) > 1e-5 * np.minimum(abs(edges), edges[-1:] - edges[:1])]
