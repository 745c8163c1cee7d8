"""Reasons to distrust the recommended model's scores, for the top of the page and for the terminal."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from paretune.config.search_space import SearchSpace
from paretune.data.hints import WARNING
from paretune.pareto.objective import ERROR_FLOOR, Objective
from paretune.reporting.metrics import describe_metrics, format_count, format_score
from paretune.reporting.models import get_reported_models
from paretune.reporting.summary import REFERENCE_TITLES, Summary, make_summary
from paretune.storage.ranking import get_total_violation
from paretune.storage.records import ModelCard
from paretune.storage.run import Run

_MIN_GAP_RATIO = 1.25
_MIN_GAP_STANDARD_ERRORS = 3  # Not 2, since every head is tested and validation scores are optimistic.
_MAX_DESCRIBED_GAPS = 4
_STARTUP_TRIAL_COUNTS = {"tpe": 8, "nsga2": 24, "nsga3": 24}  # that each sampler draws at random


def get_alerts(run: Run) -> list[str]:
    """Plain-text messages, the most serious first. They can hold the user's column names."""
    warnings = [note.removeprefix(WARNING) for note in run.info.notes if note.startswith(WARNING)]
    if (summary := make_summary(run, get_reported_models(run))) is None:
        return warnings
    alerts = [*_describe_gaps(run, summary.model), *warnings]
    if heads := summary.unlearned_heads:
        pronoun = "its" if len(heads) == 1 else "their"
        alerts.append(
            f"No better than the dummy predictor: {format_names(heads)}. Do not rely on {pronoun} predictions."
        )
    if violated := [c.text for c in run.constraints if get_total_violation(summary.model, [c]) > 0]:
        alerts.append(
            f"The recommended model does not meet {format_names(violated)}."
            " It is the nearest that the search found."
        )
    return [*alerts, *_describe_better_references(run, summary), *_describe_unstarted_sampler(run)]


def _describe_better_references(run: Run, summary: Summary) -> list[str]:
    metric_names, alerts = {info.key: info.metric for info in describe_metrics(run)}, []
    # Until the models are exported there are no standard errors.
    for name in (name for name in REFERENCE_TITLES if name != "dummy" and summary.model.differences):
        descriptions = [
            f"{head.objective.name} {metric_names[head.objective.key]} is"
            f" {format_score(comparison.reference_score)} against {format_score(head.score)}"
            for head in summary.heads
            if (comparison := head.comparisons.get(name)) and comparison.outcome == "worse"
        ]
        if descriptions:
            alerts.append(
                f"{REFERENCE_TITLES[name].capitalize()} beats the recommended model on the"
                f" {'test' if summary.model.test else 'validation'} rows:"
                f" {format_names(descriptions, _MAX_DESCRIBED_GAPS)}."
            )
    return alerts


def _describe_unstarted_sampler(run: Run) -> list[str]:
    search, source = run.config.search, run.info.source
    if (
        not run.is_finished
        or search.sampler not in _STARTUP_TRIAL_COUNTS
        or (source and source.kind == "refit")
    ):
        return []
    count = sum(not trial.is_baseline and trial.state != "failed" for trial in run.records)
    startup_count = max(_STARTUP_TRIAL_COUNTS[search.sampler], len(run.info.initial_params))
    has_trial_limit = search.trials and (search.time is None or len(run.records) >= search.trials)
    if count > startup_count or has_trial_limit:
        return []
    if next(itertools.islice(SearchSpace(run.config).iterate_grid(), count, None), None) is None:
        return []  # The space is exhausted.
    return [
        f"The time was too short for the sampler to start: it needs over {startup_count} trials, and"
        f" {format_count(count, 'trial')} finished. Repeat the command with a longer --time to resume."
    ]


def find_score_gaps(model: ModelCard, objectives: Sequence[Objective]) -> list[Objective]:
    """The objectives whose test score is much worse than the validation score, the largest gap first."""
    gaps = []
    for objective in objectives:
        key = objective.key
        if key not in model.test or key not in model.validation:
            continue
        test_error, validation_error = objective.get_relative_error(
            np.array([model.test[key], model.validation[key]])
        )
        ratio = (test_error + ERROR_FLOOR) / (validation_error + ERROR_FLOOR)
        noise = math.hypot(
            model.test_standard_errors.get(key, 0), model.validation_standard_errors.get(key, 0)
        )
        is_significant = abs(model.test[key] - model.validation[key]) > _MIN_GAP_STANDARD_ERRORS * noise
        if ratio >= _MIN_GAP_RATIO and is_significant:
            gaps.append((ratio, objective))
    return [objective for _, objective in sorted(gaps, key=lambda gap: -gap[0])]


def _describe_gaps(run: Run, model: ModelCard) -> list[str]:
    if not (gaps := find_score_gaps(model, run.info.objectives)):
        return []
    metric_names = {info.key: info.metric for info in describe_metrics(run)}
    descriptions = []
    for objective in gaps:
        test, validation = (format_score(scores[objective.key]) for scores in (model.test, model.validation))
        r2 = model.test.get(f"{objective.name}/r2", 0)
        descriptions.append(
            f"{objective.name} {metric_names[objective.key]} is {test} against {validation}"
            + (f" (test R² {format_score(r2, 2)})" if r2 < 0 else "")
        )
    return [
        f"Test scores are much worse than validation scores: {format_names(descriptions, _MAX_DESCRIBED_GAPS)}."
        " Either the test rows differ from the training rows, or the validation rows resemble them too"
        " closely. Expect the test scores on new rows."
    ]


def format_names(names: Sequence[object], max_count: int = 8) -> str:
    text = ", ".join(str(name) or "(empty)" for name in names[:max_count])
    return text + (f" and {len(names) - max_count:,} more" if len(names) > max_count else "")
