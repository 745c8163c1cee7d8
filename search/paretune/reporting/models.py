"""The models that a report offers: the exported ones, or the top trials until there are any."""

from dataclasses import dataclass

from paretune.pareto.objective import Metrics
from paretune.storage.records import ENSEMBLE, Front, ModelCard, ReferenceScores, TrialRecord
from paretune.storage.run import Run


@dataclass(frozen=True)
class ReportedModels:
    front: Front
    is_exported: bool  # if False, the cards stand for trials, and have no file, test scores or diagnostics

    @property
    def recommended(self) -> ModelCard | None:
        return max(self.front.models, key=lambda card: card.recommended, default=None)

    @property
    def has_test(self) -> bool:
        return any(card.test for card in self.front.models)


def get_reported_models(run: Run) -> ReportedModels:
    if run.current_front and run.current_front.models:
        return ReportedModels(run.current_front, is_exported=True)
    dummy_scores = {o.key: o.dummy_score for o in run.info.objectives if o.dummy_score is not None}
    baseline = next((trial for trial in run.records if trial.is_baseline and trial.state == "complete"), None)
    front = Front(
        trial_count=len(run.records),
        is_final=False,
        is_reevaluated=False,
        models=[
            _make_card(trial, run, is_recommended=rank == 0) for rank, trial in enumerate(run.top_trials)
        ],
        dummy=ReferenceScores(validation=dummy_scores if run.info.heads else {}, test={}),
        baseline=ReferenceScores(validation=baseline.validation, test={}) if baseline else None,
    )
    return ReportedModels(front, is_exported=False)


def _make_card(trial: TrialRecord, run: Run, *, is_recommended: bool) -> ModelCard:
    return ModelCard(
        **trial.model_dump(include=set(Metrics.model_fields)),
        name=str(trial.number),
        recommended=is_recommended,
        trials=[trial.number],
        networks=[trial.trial_config],
        trained_on="",
        inputs=run.info.inputs,
        heads=run.info.heads,
        dialect=run.info.dialect,
    )


def format_model_name(card: ModelCard) -> str:
    return "the ensemble" if card.name == ENSEMBLE else f"model {card.name}"


def describe_reevaluation(run: Run) -> str:
    """The rows on which the top trials were re-evaluated, as the object of a preposition."""
    data = run.config.data
    if data.folds:
        return f"{data.folds} new folds, with new seeds"
    if data.is_ordered or data.validation_path:
        return "the same validation rows, with new seeds"
    return "a second hold-out, with new seeds"
