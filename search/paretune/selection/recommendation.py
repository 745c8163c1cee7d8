"""Which candidates are exported, and which of them is recommended. Only validation rows take part."""

import math
from collections.abc import Sequence

import numpy as np

from paretune.metrics.scoring import Scorer, compute_standard_error
from paretune.pareto.front import get_pareto_ranks
from paretune.pareto.objective import Objective, get_relative_errors, scalarize
from paretune.selection.candidates import ModelCandidate, Selection
from paretune.selection.noise import ScoredPredictions
from paretune.storage.ranking import get_errors, get_total_violation
from paretune.storage.records import DISTILLED_PREFIX, ENSEMBLE
from paretune.storage.run import Run

# On few rows the noise is large, and giving all of it away in every run would be a systematic loss.
_MAX_ERROR_INCREASE = 0.01
_SIZE = Objective(name="parameters", key="parameters")


def rank_candidates(selection: Selection, run: Run, scorer: Scorer) -> list[ModelCandidate]:
    """The non-dominated models, with the recommended one first."""
    if requested := find_requested_model(selection.models, run):
        return [requested]
    violations = {model: get_total_violation(model, run.constraints) for model in selection.models}
    feasible = [model for model in selection.models if violations[model] <= min(violations.values())]
    objectives = run.info.objectives + [_SIZE] * all(o.key != _SIZE.key for o in run.info.objectives)
    models = _remove_dominated(feasible, objectives)
    recommended = _select_recommended(models, selection, scorer, [o for o in objectives if not o.is_cost])
    # An ensemble that breaks a limit is still listed, to show what the limit costs.
    for model in selection.models:
        if model.name == ENSEMBLE and model not in feasible:
            models += [model] * (len(_remove_dominated([*models, model], objectives)) > len(models))
    return list(dict.fromkeys([recommended, *models]))


def find_requested_model(models: Sequence[ModelCandidate], run: Run) -> ModelCandidate | None:
    """The model that `refit --trial` named. A student's size follows the table, so the nearest is taken."""
    name = run.info.source.model if run.info.source else None
    if name and name.startswith(DISTILLED_PREFIX):
        size = int(name.removeprefix(DISTILLED_PREFIX))
        students = [model for model in models if model.name.startswith(DISTILLED_PREFIX)]
        return min(students, key=lambda model: abs(math.log(model.values["parameters"] / size)), default=None)
    return next((model for model in models if model.name == name), None)


def _remove_dominated(models: list[ModelCandidate], objectives: Sequence[Objective]) -> list[ModelCandidate]:
    ranks = get_pareto_ranks(get_errors(models, objectives))
    return [model for model, rank in zip(models, ranks, strict=True) if rank == 0]


def _select_recommended(
    models: list[ModelCandidate], selection: Selection, scorer: Scorer, heads: Sequence[Objective]
) -> ModelCandidate:
    """The smallest model that is within noise of the one with the lowest geometric-mean error."""
    errors = scalarize(get_errors(models, heads), np.ones(len(heads)))
    errors += [selection.trial_optimism * model.name.isdecimal() for model in models]
    best = models[errors.argmin()]
    reference = ScoredPredictions.from_candidate(scorer, best, selection.seed_noise)
    for index in sorted(range(len(models)), key=lambda i: (models[i].values["parameters"], errors[i])):
        model, increase = models[index], errors[index] - errors.min()
        if model is best:
            break
        if increase <= math.log1p(_MAX_ERROR_INCREASE):
            scored = ScoredPredictions.from_candidate(scorer, model, selection.seed_noise)
            if scored.is_within_noise(reference, heads) and increase <= _get_noise(scored, reference, heads):
                return model
    return best


def _get_noise(first: ScoredPredictions, second: ScoredPredictions, heads: Sequence[Objective]) -> float:
    """The standard error of the difference in scalarized error, over rows (paired) and seeds."""

    def scalarize_resamples(scored: ScoredPredictions) -> np.ndarray:
        errors = np.stack([head.get_relative_error(scored.resamples[head.key]) for head in heads], axis=-1)
        return scalarize(errors, np.ones(len(heads)))

    def get_seed_error(scored: ScoredPredictions) -> float:
        """Heads are taken as independent."""
        shifted = [
            scored.scores | {key: scored.scores[key] + standard_error}
            for key, standard_error in scored.seed_errors.items()
        ]
        errors = scalarize(get_relative_errors(heads, [scored.scores, *shifted]), np.ones(len(heads)))
        return math.hypot(*np.nan_to_num(errors[1:] - errors[0]))

    with np.errstate(all="ignore"):
        row_error = compute_standard_error(scalarize_resamples(first) - scalarize_resamples(second))
        return math.hypot(row_error or 0, get_seed_error(first), get_seed_error(second))
