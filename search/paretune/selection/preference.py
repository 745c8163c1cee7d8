"""The choice of one exported model by the user's preferences. Test scores take no part."""

from collections.abc import Sequence

import numpy as np

from paretune.config.constraint import COSTS, Constraint
from paretune.errors import InputError, suggest_spelling
from paretune.pareto.objective import Objective, get_head_priorities, scalarize
from paretune.storage.ranking import get_errors, get_rankable_trials, get_total_violation
from paretune.storage.records import ModelCard, TrialRecord


def choose_model(
    cards: Sequence[ModelCard],
    objectives: Sequence[Objective],
    prefer: Sequence[str],
    require: Sequence[str],
    smallest_within: float | None = None,
    trials: Sequence[TrialRecord] = (),
) -> ModelCard:
    """Among the models that meet `require`, the best under `prefer`, each "NAME" or "NAME=PRIORITY".

    With equal priorities it is the recommended model, if that meets `require`. With `smallest_within`, it
    is the one with the lowest parameter count whose geometric-mean error is within that fraction of the best.
    If no model meets `require`, the error names the best of `trials` that does.
    """
    constraints = [Constraint.parse(text, {key for card in cards for key in card.values}) for text in require]
    feasible = [card for card in cards if get_total_violation(card, constraints) == 0]
    if not feasible:
        nearest = min(cards, key=lambda card: get_total_violation(card, constraints))
        values = ", ".join(f"{c.key} {nearest.values.get(c.key, np.nan):.6g}" for c in constraints)
        raise InputError(
            f"No model meets {' and '.join(require)}. The nearest is model {nearest.name}, with {values}."
            + _suggest_trial(cards, trials, objectives, constraints)
        )
    criteria = get_criteria(cards, objectives)
    default_priorities = get_head_priorities(criteria)
    priorities = _parse_priorities(criteria, prefer) if prefer else default_priorities
    scores = scalarize(get_errors(feasible, criteria), priorities)
    if smallest_within is not None:
        near = np.flatnonzero(scores <= scores.min() + np.log1p(smallest_within)).tolist()
        return feasible[min(near, key=lambda index: (feasible[index].parameters, scores[index]))]
    recommended = [card for card in feasible if card.recommended]
    if recommended and np.array_equal(priorities / priorities.max(), default_priorities):
        return recommended[0]
    return feasible[int(scores.argmin())]


def get_criteria(cards: Sequence[ModelCard], objectives: Sequence[Objective]) -> list[Objective]:
    """What a preference can name: the heads, and each measured cost whose name no head has."""
    heads = [objective for objective in objectives if not objective.is_cost]
    costs = [cost for cost in COSTS if cost in cards[0].values and all(head.name != cost for head in heads)]
    return heads + [Objective(name=cost, key=cost) for cost in costs]


def parse_fraction(value: float | str) -> float:
    """Parses "3%" or 0.03. A bare number from 1 up is refused, since it was probably meant as a percentage."""
    text = str(value).strip()
    number = text.removesuffix("%").strip()
    if not number.replace(".", "", 1).isdecimal() or (number == text and float(number) >= 1):
        raise InputError(
            f"--smallest-within {value!r} must be a percentage such as 3%, or a fraction below 1."
        )
    return float(number) / (1 if number == text else 100)


def _suggest_trial(
    cards: Sequence[ModelCard],
    trials: Sequence[TrialRecord],
    objectives: Sequence[Objective],
    constraints: Sequence[Constraint],
) -> str:
    names = {card.name for card in cards}
    feasible = get_rankable_trials(
        [t for t in trials if str(t.number) not in names and get_total_violation(t, constraints) == 0]
    )
    if not feasible:
        return ""
    number = feasible[
        scalarize(get_errors(feasible, objectives), get_head_priorities(objectives)).argmin()
    ].number
    return f" Trial {number}, which is not on the front, qualifies by its scores in the search: use --trial {number}."


def _parse_priorities(criteria: Sequence[Objective], prefer: Sequence[str]) -> np.ndarray:
    names = [criterion.name for criterion in criteria]
    priorities = np.zeros(len(names))
    for text in prefer:
        name, _, priority = (text, "", "1") if text in names or "=" not in text else text.rpartition("=")
        if name not in names:
            raise InputError(
                f"--prefer {name!r} is not one of {', '.join(names)}.{suggest_spelling(name, names)}"
            )
        if not priority.replace(".", "", 1).isdecimal():
            raise InputError(f"--prefer {text!r}: the priority must be a number, 0 or more.")
        priorities[names.index(name)] = float(priority)
    if not priorities.any():
        raise InputError("--prefer needs at least one priority above 0.")
    return priorities
