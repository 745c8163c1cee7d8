"""Ranking of trials and models by their validation scores, costs and constraints."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from paretune.config.constraint import Constraint
from paretune.pareto.front import select_diverse_front, sort_by_rank
from paretune.pareto.objective import Objective, get_head_priorities, get_relative_errors
from paretune.storage.records import TrialRecord


class HasValues(Protocol):
    @property
    def values(self) -> dict[str, float]: ...


def get_errors(models: Sequence[HasValues], objectives: Sequence[Objective]) -> np.ndarray:
    return get_relative_errors(objectives, [model.values for model in models])


def get_total_violation(model: HasValues, constraints: Sequence[Constraint]) -> float:
    return sum(max(constraint.get_violation(model.values), 0) for constraint in constraints)


def rank_models[M: HasValues](
    models: Sequence[M], objectives: Sequence[Objective], constraints: Sequence[Constraint]
) -> list[M]:
    """Best first: by constraint violation, then by Pareto rank, then by scalarized error."""
    if not models:
        return []
    order = sort_by_rank(get_errors(models, objectives), get_head_priorities(objectives)).tolist()
    return sorted((models[index] for index in order), key=lambda m: get_total_violation(m, constraints))


def select_front[M: HasValues](
    models: Sequence[M], objectives: Sequence[Objective], constraints: Sequence[Constraint], size: int
) -> list[M]:
    """The front of the feasible models, lowest scalarized error first. If none is feasible, of the nearest."""
    violations = [get_total_violation(model, constraints) for model in models]
    minimum = min(violations, default=0)
    feasible = [model for model, violation in zip(models, violations, strict=True) if violation <= minimum]
    indexes = select_diverse_front(get_errors(feasible, objectives), get_head_priorities(objectives), size)
    return [feasible[index] for index in indexes]


def get_rankable_trials(trials: Sequence[TrialRecord]) -> list[TrialRecord]:
    """The complete trials or, while there is none, the stopped ones."""
    complete = [trial for trial in trials if trial.state == "complete"]
    return complete or [trial for trial in trials if trial.state == "stopped"]
