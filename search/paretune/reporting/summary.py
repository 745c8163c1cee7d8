"""The first screen: the recommended model's scores, and which differences exceed the noise."""

from collections import Counter
from dataclasses import dataclass

from paretune.pareto.objective import Objective, Scores
from paretune.reporting.metrics import compute_mean_errors, format_count, format_score, get_score_objectives
from paretune.reporting.models import ReportedModels
from paretune.storage.ranking import get_rankable_trials, get_total_violation
from paretune.storage.records import ENSEMBLE, Difference, ModelCard, Outcome, TrialRecord
from paretune.storage.run import Run

REFERENCE_TITLES = {
    "baseline": "the baseline network",
    "boosting": "gradient boosting",
    "linear": "a linear model",
    "dummy": "the dummy predictor",
}


@dataclass(frozen=True)
class Comparison:
    reference_score: float
    outcome: Outcome
    description: str


@dataclass(frozen=True)
class HeadSummary:
    objective: Objective
    score: float | None  # on the test rows if there are any, else on the validation rows
    standard_error: float | None
    score_without_outliers: float | None
    comparisons: dict[str, Comparison]  # by the keys of `REFERENCE_TITLES`


@dataclass(frozen=True)
class ReferenceSummary:
    """The recommended model against one reference, over all heads."""

    name: str
    title: str
    description: str
    winning_head_count: int  # where the reference clearly wins more heads than it loses; otherwise 0


@dataclass(frozen=True)
class SearchGain:
    """The best trial against another one, both by their validation scores in the search."""

    reference: TrialRecord
    best_trial: int
    description: str
    title: str  # of `reference`


@dataclass(frozen=True)
class LowerErrorModel:
    """A model whose mean validation error is below the recommended model's."""

    model: ModelCard
    description: str
    reason: str  # why it is not recommended


@dataclass(frozen=True)
class Summary:
    model: ModelCard
    is_baseline: bool
    heads: list[HeadSummary]
    best_single: ModelCard | None  # only where the recommended model is the ensemble
    lower_error: LowerErrorModel | None
    models_within_noise: list[ModelCard]  # on every head, of the recommended model
    references: list[ReferenceSummary]  # in the order of `REFERENCE_TITLES`
    search_gain: SearchGain | None  # over the first trial
    stopped_baseline_gain: SearchGain | None

    @property
    def unlearned_heads(self) -> list[str]:
        pairs = ((head.objective.name, head.comparisons.get("dummy")) for head in self.heads)
        return [name for name, dummy in pairs if dummy and dummy.outcome != "better"]


def make_summary(run: Run, reported: ReportedModels) -> Summary | None:
    """None until a trial has a score."""
    if (model := reported.recommended) is None:
        return None
    cards = reported.front.models
    errors = dict(zip((c.name for c in cards), compute_mean_errors(cards, run.info.objectives), strict=True))
    others = [card for card in cards if card is not model]
    runner_up = min(others, key=lambda card: errors[card.name], default=None)
    lower_error = None
    if runner_up and errors[runner_up.name] < errors[model.name]:
        description = _describe_error_ratio(errors[runner_up.name] / errors[model.name])
        lower_error = LowerErrorModel(runner_up, description, _explain_rejection(runner_up, model, run))
    heads = [_summarize_head(model, objective, reported) for objective in get_score_objectives(run)]
    is_baseline = any(trial.is_baseline and str(trial.number) == model.name for trial in run.records)
    names = [name for name in REFERENCE_TITLES if not (is_baseline and name == "baseline")]
    noun = "head" if run.info.heads else "objective"
    stopped_baseline = next((t for t in run.records if t.is_baseline and t.state == "stopped"), None)
    return Summary(
        model=model,
        is_baseline=is_baseline,
        heads=heads,
        best_single=runner_up if model.name == ENSEMBLE else None,
        lower_error=lower_error,
        models_within_noise=[card for card in others if _is_within_noise(card)],
        references=[summary for name in names if (summary := _summarize_reference(name, heads, noun))],
        search_gain=_compute_search_gain(run, _find_first_trial(run)),
        stopped_baseline_gain=_compute_search_gain(run, stopped_baseline),
    )


def _explain_rejection(card: ModelCard, recommended: ModelCard, run: Run) -> str:
    """Mirrors `selection.recommendation`, for a `card` with a lower error than `recommended`."""
    if get_total_violation(card, run.constraints) > get_total_violation(recommended, run.constraints):
        return "it violates the limits"
    if card.parameters > recommended.parameters:
        return f"that is within the noise, and it has {format_count(card.parameters, 'parameter')}"
    return "the score of the best of several trials is optimistic"


def describe_unfitted_references(summary: Summary) -> list[str]:
    """What the scikit-learn models left out to stay within their time."""
    notes = []
    for name, reference in summary.model.references.items():
        title, missing_count = REFERENCE_TITLES[name].capitalize(), len(summary.heads) - len(reference.scores)
        if missing_count:
            heads = f" for {format_count(missing_count, 'head')}" if reference.scores else ""
            notes.append(f"{title} was skipped{heads}, since it did not fit in the time.")
        if reference.max_training_rows:
            notes.append(f"{title} was fitted on a sample of {reference.max_training_rows:,} training rows.")
    return notes


def _is_within_noise(card: ModelCard) -> bool:
    differences = card.differences.get("recommended", {}).values()
    return bool(differences) and not any(difference.is_clear for difference in differences)


def _summarize_head(model: ModelCard, objective: Objective, reported: ReportedModels) -> HeadSummary:
    key, has_test, front = objective.key, reported.has_test, reported.front
    score = (model.test if has_test else model.validation).get(key)
    standard_errors = model.test_standard_errors if has_test else model.validation_standard_errors
    references: dict[str, tuple[Scores, dict[str, Difference]]] = {
        name: (reference.scores, reference.differences) for name, reference in model.references.items()
    }
    for name, reference in {"baseline": front.baseline, "dummy": front.dummy}.items():
        if reference:
            differences = next((value for key, value in model.differences.items() if key == name), {})
            references[name] = (reference.test if has_test else reference.validation, differences)
    comparisons = {}
    for name, (scores, differences) in references.items():
        if score is not None and key in scores:
            difference = differences.get(key) or Difference(value=score - scores[key], standard_error=0)
            description = _describe_change(objective, score, scores[key])
            comparisons[name] = Comparison(scores[key], difference.classify(objective), description)
    return HeadSummary(
        objective=objective,
        score=score,
        standard_error=standard_errors.get(key),
        score_without_outliers=model.test_without_outliers.get(key),
        comparisons=comparisons,
    )


def _summarize_reference(name: str, heads: list[HeadSummary], noun: str) -> ReferenceSummary | None:
    comparisons = [head.comparisons[name] for head in heads if name in head.comparisons]
    if not comparisons:
        return None
    counts: Counter[str] = Counter(comparison.outcome for comparison in comparisons)
    total = len(comparisons)
    if counts["noise"] == total:
        description = "no better"
    elif len(heads) == 1:
        description = comparisons[0].description
    elif total in (counts["better"], counts["worse"]) and total == len(heads):
        description = f"{comparisons[0].outcome} on {'both' if total == 2 else f'all {total}'} {noun}s"
    else:
        first, *others = (outcome for outcome in ("better", "worse") if counts[outcome])
        description = f"{first} on {counts[first]} of {format_count(total, noun)}"
        description += f", worse on {counts['worse']}" if others else ""
    return ReferenceSummary(
        name, REFERENCE_TITLES[name], description, counts["worse"] * (counts["worse"] > counts["better"])
    )


def _compute_search_gain(run: Run, reference: TrialRecord | None) -> SearchGain | None:
    if reference is None or not run.top_trials:
        return None
    best, objectives = run.top_trials[0], get_score_objectives(run)
    scores = [(o, best.validation.get(o.key), reference.validation.get(o.key)) for o in objectives]
    pairs = [(o, score, other) for o, score, other in scores if score is not None and other is not None]
    if best is reference or len(pairs) < len(objectives):
        description = "nothing" if best is reference else "not measured"
    elif len(pairs) == 1:
        description = _describe_change(*pairs[0])
    elif run.info.heads:
        best_error, reference_error = compute_mean_errors([best, reference], objectives)
        description = _describe_error_ratio(best_error / reference_error)
    else:  # A script's metrics have no common scale.
        better_count = sum(score > other if o.maximize else score < other for o, score, other in pairs)
        description = f"better on {better_count} of {len(pairs)} objectives"
    is_default = run.info.source is None and reference.params in run.info.initial_params
    title = f"the first {'default' if is_default else 'scored'} trial ({reference.number})"
    if reference.is_baseline:
        title = f"the baseline, which the time limit stopped at epoch {reference.epochs}"
    return SearchGain(reference, best.number, description, title)


def _find_first_trial(run: Run) -> TrialRecord | None:
    """Trials are numbered as they finish, so the first default one is found by its hyperparameters."""
    trials = sorted(get_rankable_trials(run.records), key=lambda trial: trial.number)
    if len(trials) < 2 or (run.info.source and run.info.source.kind == "refit"):
        return None
    trials = [trial for trial in trials if not trial.is_baseline]
    defaults = (trial for params in run.info.initial_params for trial in trials if trial.params == params)
    return next(defaults, trials[0])


def _describe_change(objective: Objective, score: float, reference_score: float) -> str:
    if objective.maximize or objective.ideal_score != 0 or reference_score <= 0:
        direction = "higher" if score > reference_score else "lower"
        return f"{format_score(abs(score - reference_score), 2)} {direction}"
    return _describe_error_ratio(score / reference_score)


def _describe_error_ratio(ratio: float) -> str:
    change = abs(ratio - 1)
    percent = f"{change:,.0%}" if 0.01 <= change < 0.99 or change >= 1 else f"{change:.1%}"
    return f"{percent} {'more' if ratio > 1 else 'less'} error"
