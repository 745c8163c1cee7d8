"""The JSON that the page's scripts read. Scores are lists in the order of `metrics`, and null where absent."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from paretune.config.trial_config import TrialConfig
from paretune.data.heads import make_head
from paretune.pareto.objective import Objective, scalarize
from paretune.reporting.diagnostics import make_diagnostics
from paretune.reporting.hyperparameters import Hyperparameters
from paretune.reporting.metrics import (
    MEAN_ERROR,
    MetricInfo,
    compute_mean_errors,
    get_omitted_trial_metrics,
    get_score_objectives,
    round_floats,
)
from paretune.reporting.models import ReportedModels
from paretune.selection.preference import get_criteria
from paretune.storage.ranking import HasValues, get_errors
from paretune.storage.records import ModelCard, TrialRecord
from paretune.storage.run import Run

# The index of each distinct sequence of (width, activation). Many trials share few sequences.
type LayerIndexes = dict[tuple[tuple[int, str], ...], int]

_STUDENT_PARAMS = {
    "activation",
    "learning_rate",
    "optimizer",
    "dropout",
    "weight_decay",
    "batch_size",
    "numeric_encoding",
}


def make_export_command(run: Run) -> str:
    directory = str(run.directory)
    return shlex.join(
        ["paretune", "export", f"./{directory}" if directory[0] == "-" else directory, "--out", "model"]
    )


def make_payload(
    run: Run, reported: ReportedModels, metrics: Sequence[MetricInfo], hyperparameters: Hyperparameters
) -> dict[str, Any]:
    cards, objectives = reported.front.models, run.info.objectives
    keys = [metric.key for metric in metrics]
    omitted_keys = get_omitted_trial_metrics(run)
    trial_keys = [key for key in keys if key not in omitted_keys]  # a prefix of `keys`
    layer_indexes: LayerIndexes = defaultdict(lambda: len(layer_indexes))
    model_names = {card.name for card in cards}
    trials = [
        _make_trial(trial, mean_error, trial_keys, hyperparameters, is_exact=str(trial.number) in model_names)
        | _make_network(trial.trial_config if run.info.heads else None, layer_indexes)
        for trial, mean_error in zip(run.records, _compute_displayed_errors(run.records, run), strict=True)
    ]
    models = [
        _make_model(card, mean_error, keys, objectives)
        | _make_network(card.networks[0] if run.info.heads else None, layer_indexes)
        for card, mean_error in zip(cards, _compute_displayed_errors(cards, run), strict=True)
    ]
    return {
        "command": make_export_command(run),
        "isReevaluated": reported.front.is_reevaluated,
        "hasTest": reported.has_test,
        "isExported": reported.is_exported,
        "isScript": not run.info.heads,
        "customModel": run.config.model,
        "inputCounts": Counter(column.kind for column in run.info.inputs),
        "heads": _make_heads(run),
        "metrics": metrics,
        "objectiveCount": len(objectives),
        "trialMetricCount": len(trial_keys),
        "hyperparameters": [
            {"name": name, "isLog": hyperparameters.is_log_scale(name)} for name in hyperparameters.variable
        ],
        "fixedParams": list(hyperparameters.fixed.items()),
        "importances": [
            round_floats(list(map(importances.get, hyperparameters.variable))) if importances else []
            for importances in hyperparameters.compute_importances()
        ],
        "trials": trials,
        "models": models,
        "layerSequences": list(layer_indexes),
        "criteria": _make_criteria(cards, objectives) if reported.is_exported else [],
        "diagnostics": make_diagnostics(run, reported),
    }


def _compute_displayed_errors(models: Sequence[HasValues], run: Run) -> list[float]:
    """Mean errors. A script's have no natural scale, so they are relative to the best trial's."""
    objectives = run.info.objectives
    scale = 1 if run.info.heads else min(compute_mean_errors(run.top_trials, objectives), default=1)
    return [error / scale for error in compute_mean_errors(models, objectives)]


def _make_heads(run: Run) -> list[dict[str, Any]]:
    """A training script has no heads, so each of its objectives stands for one."""
    return [
        {
            "name": head.name,
            "kind": head.kind,
            "labelCount": len(head.labels),
            "isExclusive": make_head(head).is_exclusive,
            "isMultilabel": make_head(head).is_multilabel,
            "standardizesTargets": make_head(head).standardizes_targets,
        }
        for head in run.info.heads
    ] or [{"name": objective.name} for objective in get_score_objectives(run)]


def _make_trial(
    trial: TrialRecord,
    mean_error: float,
    keys: Sequence[str],
    hyperparameters: Hyperparameters,
    *,
    is_exact: bool,
) -> dict[str, Any]:
    """A model's values are not rounded, so with `is_exact` its trial has the same position in a plot."""
    values = trial.values | {MEAN_ERROR: mean_error, "parameters": trial.parameters or None}  # 0 is unknown
    return {
        "name": str(trial.number),
        "state": trial.state,
        "isBaseline": trial.is_baseline,
        "epochs": trial.epochs,
        "values": round_floats(list(map(values.get, keys)), 17 if is_exact else 6),
        "params": round_floats(list(map(hyperparameters.params[trial.number].get, hyperparameters.variable))),
    }


def _make_network(trial_config: TrialConfig | None, layer_indexes: LayerIndexes) -> dict[str, Any]:
    if trial_config is None:
        return {}
    parts = (trial_config.trunk, *trial_config.branches)
    is_learned = trial_config.loss_balance == "uncertainty"
    return {
        "layers": [layer_indexes[tuple((layer.width, layer.activation) for layer in part)] for part in parts],
        "lossWeights": None if is_learned else [round(weight, 4) for weight in trial_config.loss_weights],
    }


def _make_model(
    card: ModelCard, mean_error: float, keys: Sequence[str], objectives: Sequence[Objective]
) -> dict[str, Any]:
    differences = card.differences.get("recommended", {})
    return {
        "name": card.name,
        "recommended": card.recommended,
        "trials": [str(number) for number in card.trials],
        "studentParams": card.networks[0].model_dump(include=_STUDENT_PARAMS) if card.is_distilled else None,
        "trainedOn": card.trained_on,
        # Not rounded, since the chooser tests constraints on them.
        "values": list(map((card.values | {MEAN_ERROR: mean_error}).get, keys)),
        "test": list(map(card.test.get, keys)),
        "testWithoutOutliers": list(map(card.test_without_outliers.get, keys)),
        "validationErrors": [card.validation_standard_errors.get(o.key) for o in objectives],
        "testErrors": [card.test_standard_errors.get(o.key) for o in objectives],
        "outcomes": [differences[o.key].classify(o) if o.key in differences else None for o in objectives],
    }


def _make_criteria(cards: Sequence[ModelCard], objectives: Sequence[Objective]) -> list[dict[str, Any]]:
    """What `--prefer` can name. `scalarize` is linear in the priorities, so the page only averages `terms`."""
    return [
        {
            "name": criterion.name,
            "isCost": criterion.is_cost,
            "terms": scalarize(get_errors(cards, [criterion]), np.ones(1)).tolist(),
        }
        for criterion in get_criteria(cards, objectives)
    ]
