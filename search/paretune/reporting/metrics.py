"""The metrics that the report shows: their names, units, order and number formats."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paretune.config.constraint import Constraint
from paretune.metrics.functions import METRICS
from paretune.pareto.objective import Objective, get_head_priorities, scalarize
from paretune.storage.ranking import HasValues, get_errors
from paretune.storage.run import Run

MEAN_ERROR = "/mean_error"  # The key of `compute_mean_errors`. No head has an empty name.

_MAX_TRIAL_SCORES = 100_000
_NAMES_AND_UNITS = {
    "mae": ("MAE", "target's units"),
    "rmse": ("RMSE", "target's units"),
    "mse": ("MSE", "target's units, squared"),
    "r2": ("R²", "1 is perfect"),
    "log_loss": ("log loss", "nats"),
    "accuracy": ("accuracy", "0 to 1"),
    "precision": ("precision", "0 to 1"),
    "recall": ("recall", "0 to 1"),
    "f1": ("F1", "0 to 1"),
    "auc": ("AUC", "0 to 1"),
}
_SUFFIXES = {6: "M", 9: "B", 12: "T"}  # by power of ten


@dataclass(frozen=True)
class MetricInfo:
    key: str
    head: str | None  # None for a cost and the mean error; the key for a training script's metric
    metric: str  # empty for a training script's metric
    unit: str
    maximize: bool | None  # None if the direction is unknown
    constraint_name: str | None  # the spelling in `--require`, or None if it has none


_COSTS = {
    "parameters": MetricInfo("parameters", None, "Size", "parameters", False, "parameters"),
    "latency_ms": MetricInfo("latency_ms", None, "Latency", "ms", False, "latency_ms"),
}


def get_score_objectives(run: Run) -> list[Objective]:
    """The objectives other than costs: one for each head, or those of the training script."""
    return [objective for objective in run.info.objectives if not objective.is_cost]


def compute_mean_errors(models: Sequence[HasValues], objectives: Sequence[Objective]) -> list[float]:
    """The geometric mean of each model's relative validation errors, as `choose_model` ranks by default."""
    return np.exp(scalarize(get_errors(models, objectives), get_head_priorities(objectives))).tolist()


def describe_metrics(run: Run) -> list[MetricInfo]:
    """The objectives in their order, then the other costs, the mean error and the other metrics."""
    keys = [objective.key for objective in run.info.objectives] + ["parameters"]
    if any(model.latency_ms is not None for model in [*run.records, *(run.cards if run.saved_front else [])]):
        keys.append("latency_ms")
    if len(get_score_objectives(run)) > 1:
        keys.append(MEAN_ERROR)
    mean_error = MetricInfo(MEAN_ERROR, None, "Mean error", "relative", False, None)
    scores = {score.key: score for score in _describe_scores(run)}
    known = scores | _COSTS | {MEAN_ERROR: mean_error}
    return [known[key] for key in dict.fromkeys([*keys, *scores])]


def _describe_scores(run: Run) -> list[MetricInfo]:
    directions = {objective.key: objective.maximize for objective in get_score_objectives(run)}
    if not run.info.heads:
        keys = dict.fromkeys([*directions, *(key for trial in run.records for key in trial.validation)])
        return [MetricInfo(key, key, "", "", directions.get(key), _get_constraint_name(key)) for key in keys]
    scores = []
    for head in run.info.heads:
        for metric in (head.objective, *head.metrics):
            key = f"{head.name}/{metric}"
            name, unit = _NAMES_AND_UNITS.get(metric, (metric, ""))
            maximize = METRICS[metric].maximize if metric in METRICS else directions.get(key)
            scores.append(MetricInfo(key, head.name, name, unit, maximize, _get_constraint_name(key)))
    return scores


def _get_constraint_name(key: str) -> str | None:
    name = ".".join(key.rsplit("/", 1))
    return name if Constraint.parse(f"{name}<=0").key == key else None


def get_omitted_trial_metrics(run: Run) -> set[str]:
    """In a large run, the metrics that are not objectives, which would double the files' time and size."""
    keys = {score.key for score in _describe_scores(run)}
    is_large = len(keys) * len(run.records) > _MAX_TRIAL_SCORES
    return keys - {objective.key for objective in run.info.objectives} if is_large else set()


def round_floats[T](values: list[T], significant_digits: int = 6) -> list[T | float]:
    """Round for the payload, where further digits only add bytes."""
    return [
        float(f"{value:.{significant_digits}g}") if isinstance(value, float) else value for value in values
    ]


def format_score(value: float | None, significant_digits: int = 3) -> str:
    """Such as 0.0278, 23,500 or 1.24B. `formatScore` in format.js gives the same text."""
    if value is None or not np.isfinite(value):
        return "–"
    mantissa, _, exponent_text = f"{value:.{significant_digits - 1}e}".partition("e")
    exponent = int(exponent_text)
    if not -4 <= exponent < 15:
        return f"{mantissa}e{exponent:+}"
    scale = exponent // 3 * 3 if exponent >= 6 else 0
    decimal_count = max(significant_digits - 1 - exponent + scale, 0) if value else 0
    return f"{float(f'{mantissa}e{exponent - scale}'):,.{decimal_count}f}{_SUFFIXES.get(scale, '')}"


def format_to_error(value: float, standard_error: float) -> str:
    """Omits the digits beyond the standard error's first, and shows at most three."""
    if not value or not standard_error:
        return format_score(value)
    digit_count = math.floor(math.log10(abs(value))) - math.floor(math.log10(standard_error)) + 1
    return format_score(value, min(digit_count, 3)) if digit_count > 0 else "0"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
