"""Each model's curves, predictions and confusion matrices, downsampled to bound the page's size."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from paretune.config.columns import HeadColumn
from paretune.data.heads import make_head
from paretune.reporting.metrics import get_score_objectives, round_floats
from paretune.reporting.models import ReportedModels
from paretune.storage.records import ENSEMBLE, Diagnostics
from paretune.storage.run import Run

_MAX_MODELS = 40
_MAX_LABELS = 24
_MAX_SERIES_VALUES = 32_000  # in each kind of series, over all models and heads


def make_diagnostics(run: Run, reported: ReportedModels) -> dict[str, dict[str, Any]]:
    """The payload's diagnostics, by model name."""
    cards = reported.front.models if reported.is_exported else []
    cards = sorted(cards, key=lambda card: not card.recommended and card.name != ENSEMBLE)[:_MAX_MODELS]
    result = {}
    for card in cards:
        try:
            diagnostics = run.load_diagnostics(card)
        except FileNotFoundError:  # A resumed search is replacing the models.
            continue
        max_length = math.ceil(_MAX_SERIES_VALUES / (len(cards) * len(get_score_objectives(run))))
        result[card.name] = {
            "heldOut": diagnostics.held_out,
            "latency": diagnostics.latency_ms,
            "epochs": _downsample(diagnostics.epochs, max_length),
            "heads": [_make_head(diagnostics, head, max_length) for head in card.heads]
            or [_make_series(diagnostics, key, max_length) for key in run.config.objectives],
        }
    return result


def _make_head(diagnostics: Diagnostics, head: HeadColumn, max_length: int) -> dict[str, Any]:
    result = _make_series(diagnostics, head.name, max_length)
    if confusion := diagnostics.confusion.get(head.name):
        result["classes"] = summarize_classes(head, np.array(confusion))
    if calibration := diagnostics.calibration.get(head.name):
        result["calibration"] = {key: round_floats(values, 3) for key, values in calibration}
    return result


def _make_series(diagnostics: Diagnostics, name: str, max_length: int) -> dict[str, Any]:
    """`name` is a head, or a script's objective."""
    parts: dict[str, dict[str, Any]] = {
        "curves": diagnostics.curves,
        "training": diagnostics.training_pairs,
        "heldOut": diagnostics.held_out_pairs,
    }
    return {
        part: {k: _downsample(v, max_length) if isinstance(v, list) else v for k, v in by_head[name]}
        for part, by_head in parts.items()
        if name in by_head
    }


def _downsample(values: list[float], max_length: int) -> list[float]:
    if len(values) > max_length:
        values = [values[index] for index in np.linspace(0, len(values) - 1, max_length).round().astype(int)]
    # A large offset, as in 1e9 + x, takes up leading digits that do not tell the values apart.
    magnitude, spread = max(map(abs, values), default=0), np.ptp(values) if values else 0
    offset_digits = math.floor(math.log10(magnitude / spread)) if 0 < spread < magnitude else 0
    return round_floats(values, 6 + offset_digits)


def summarize_classes(column: HeadColumn, counts: np.ndarray) -> dict[str, Any]:
    """The most frequent labels, in natural order. Their precision and recall count all rows."""
    head = make_head(column)
    true_positives, predicted_positives, actual_positives = head.count_labels(counts)
    most_frequent = np.argsort(-actual_positives, kind="stable")[:_MAX_LABELS]
    visible_indexes = np.array(
        sorted(most_frequent, key=lambda index: _make_natural_key(column.labels[index]))
    )
    with np.errstate(invalid="ignore"):
        precision, recall = true_positives / predicted_positives, true_positives / actual_positives
    return {
        "labels": [column.labels[index] for index in visible_indexes],
        "omittedCount": len(counts) - len(visible_indexes),
        "counts": head.select_confusion(counts, visible_indexes).tolist(),
        "rowCounts": actual_positives[visible_indexes].tolist(),
        "precision": round_floats(precision[visible_indexes].tolist()),
        "recall": round_floats(recall[visible_indexes].tolist()),
    }


def sort_naturally(labels: Iterable[str]) -> list[str]:
    """Numbers within labels compare by value: -1 before 0.5, and "grade 2" before "grade 10"."""
    return sorted(labels, key=_make_natural_key)


def _make_natural_key(label: str) -> list[str | float]:
    # Text is at the even indexes and numbers at the odd ones, so any two keys are comparable.
    parts = re.split(r"((?:^-)?\d+(?:\.\d+)?)", label.casefold())
    return [float(part) if index % 2 else part for index, part in enumerate(parts)]
