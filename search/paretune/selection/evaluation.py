"""An exported model's card and diagnostics. Test rows are first scored here, after every choice is made."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from paretune.data.dataset import Split
from paretune.data.heads import Head
from paretune.data.outliers import find_test_outliers
from paretune.metrics.scoring import Scorer
from paretune.pareto.objective import Scores
from paretune.selection.candidates import ModelCandidate
from paretune.selection.importance import describe_importance
from paretune.selection.intervals import fit_intervals
from paretune.selection.noise import ScoredPredictions, SeedNoise
from paretune.storage.front import ExportedModel
from paretune.storage.records import Curves, Diagnostics, ModelCard, ReferenceScores
from paretune.storage.run import Run
from paretune.storage.usage import make_usage_example
from paretune.training.jobs import ExportResult


@dataclass
class Evaluation:
    validation: ScoredPredictions
    test: ScoredPredictions

    @property
    def held_out(self) -> ScoredPredictions:
        return self.test if len(self.test.predictions.rows) else self.validation

    @property
    def reference_scores(self) -> ReferenceScores:
        return ReferenceScores(validation=self.validation.scores, test=self.test.scores)


def evaluate_model(
    scorer: Scorer, candidate: ModelCandidate, export: ExportResult, seed_noise: SeedNoise | None = None
) -> Evaluation:
    validation = ScoredPredictions.from_candidate(scorer, candidate, seed_noise or SeedNoise())
    return Evaluation(validation, replace(validation, predictions=export.test))


def evaluate_dummy(scorer: Scorer, *, is_reevaluated: bool) -> Evaluation:
    splits = scorer.dataset.get_splits("finals" if is_reevaluated else "search")
    return Evaluation(
        ScoredPredictions(scorer, scorer.predict_dummy_out_of_fold(splits), {}),
        ScoredPredictions(scorer, scorer.predict_dummy(Split("refit"), scorer.dataset.test_rows), {}),
    )


def describe_model(
    run: Run,
    candidate: ModelCandidate,
    export: ExportResult,
    evaluation: Evaluation,
    references: dict[Any, Evaluation],
) -> ExportedModel:
    """`references` holds what to compare with, under the keys of `ModelCard.differences`."""
    scorer, thresholds, info = evaluation.test.scorer, evaluation.validation.thresholds, run.info
    heads = [h.model_copy(update={"threshold": thresholds.get(h.name, h.threshold)}) for h in info.heads]
    networks = list(dict.fromkeys(candidate.networks))
    teacher_trials = list(dict.fromkeys(teacher.trial for teacher in networks[0].source.teachers))
    latency_ms = (candidate.name.isdecimal() and candidate.metrics.latency_ms) or export.latency_ms
    card = ModelCard(
        name=candidate.name,
        recommended=references.get("recommended") is evaluation,
        parameters=export.parameters,
        latency_ms=latency_ms if run.config.search.uses_latency else None,
        validation=candidate.metrics.validation,
        thresholds=thresholds,
        trials=teacher_trials or [network.trial.number for network in networks],
        networks=[network.fold_job.trial_config for network in networks],
        sources=[network.source for network in candidate.networks],
        trained_on=_describe_training_rows(run, [network.source.stage for network in networks]),
        inputs=info.inputs,
        heads=heads,
        dialect=info.dialect,
        id_columns=info.id_columns,
        weight_column=run.config.data.weights,
        group_column=run.config.data.group,
        empty_is_no_labels=[name for name, head in run.config.heads.items() if head.empty == "no_labels"],
        test=evaluation.test.scores,
        test_without_outliers=_score_without_outliers(run, evaluation.test),
        validation_standard_errors=evaluation.validation.standard_errors,
        test_standard_errors=evaluation.test.standard_errors,
        seed_standard_errors=evaluation.held_out.seed_errors,
        differences={
            name: evaluation.held_out.subtract(reference.held_out)
            for name, reference in references.items()
            if reference is not evaluation
        },
        importance=export.importance and describe_importance(export.importance, scorer),
        intervals=fit_intervals(scorer.dataset, candidate.predictions, export.test),
        code=run.config.model,
        versions=info.versions,
        usage=make_usage_example(info.inputs, heads, run.config.model),
    )
    return ExportedModel(
        card, _make_diagnostics(candidate, export, evaluation), export.file, evaluation.held_out.predictions
    )


def _score_without_outliers(run: Run, test: ScoredPredictions) -> Scores:
    scores: Scores = {}
    outliers = find_test_outliers(test.scorer.dataset, run.config)
    for head in (head for head in run.info.heads if outliers.get(head.name)):
        inliers = test.predictions.take(~np.isin(test.predictions.rows, outliers[head.name]))
        inlier_scores = test.scorer.compute_scores(inliers, test.thresholds)
        keys = [f"{head.name}/{metric}" for metric in head.metrics]
        scores |= {key: inlier_scores[key] for key in keys if key in inlier_scores}
    return scores


def _describe_training_rows(run: Run, stages: list[str]) -> str:
    counts, is_refitted = run.info.row_counts, [stage == "refit" for stage in stages]
    if "search" in stages and run.search_row_fraction < 1:
        return f"{run.config.search.rows:,} of the {counts['training']:,} training rows"
    all_rows = f"all {counts['training'] + counts['validation']:,} rows"
    all_rows += " but the test rows" if counts["test"] else ""
    training_rows = f"the {counts['training']:,} training rows, without the validation rows"
    if any(is_refitted) and not all(is_refitted):
        return f"{all_rows} ({sum(is_refitted)} of its {len(is_refitted)} networks), or on {training_rows}"
    return all_rows if any(is_refitted) else training_rows


def _make_diagnostics(candidate: ModelCandidate, export: ExportResult, evaluation: Evaluation) -> Diagnostics:
    held_out, scorer, curves = evaluation.held_out, evaluation.test.scorer, candidate.curves
    fields: dict[str, Any] = {"held_out": "test" if held_out is evaluation.test else "validation"}
    fields["latency_ms"] = export.latency_ms
    for head in scorer.dataset.heads:
        for name, value in scorer.diagnose(
            head, held_out.predictions, export.training, held_out.thresholds
        ).items():
            fields.setdefault(name, {})[head.name] = value
    if curves:
        heads = enumerate(scorer.dataset.heads)
        fields["epochs"] = curves.epochs.tolist()
        fields["curves"] = {
            head.name: _make_curves(head, curves.values[:, :, index]) for index, head in heads
        }
    return Diagnostics.model_validate(fields)


def _make_curves(head: Head, values: np.ndarray) -> Curves:
    training_loss, training_error, validation_loss, validation_error = np.nan_to_num(values).T
    is_accuracy = head.monitored_metric == "accuracy"  # the loop monitors the error rate
    return Curves(
        metric=head.monitored_metric,
        training_loss=training_loss.tolist(),
        validation_loss=validation_loss.tolist(),
        training_metric=(1 - training_error if is_accuracy else training_error).tolist(),
        validation_metric=(1 - validation_error if is_accuracy else validation_error).tolist(),
    )
