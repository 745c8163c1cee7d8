"""Turns the selected models into a `Front`, and decides whether it replaces the saved one."""

import math
from collections.abc import Sequence

import numpy as np

from paretune.errors import RunError
from paretune.metrics.scoring import Scorer
from paretune.pareto.objective import Metrics, get_head_priorities, scalarize
from paretune.search.budget import TimePolicy
from paretune.search.stages import Executor, JobQueue, to_exception
from paretune.selection.candidates import (
    ModelCandidate,
    Selection,
    TrainedNetwork,
    load_search_candidates,
    make_candidate,
    make_training_job,
    run_required_jobs,
)
from paretune.selection.distillation import Distillation, retrain_student
from paretune.selection.evaluation import describe_model, evaluate_dummy, evaluate_model
from paretune.selection.importance import request_importance
from paretune.selection.recommendation import find_requested_model, rank_candidates
from paretune.selection.reevaluation import Reevaluation
from paretune.storage.front import ExportedModel
from paretune.storage.ranking import get_errors, get_rankable_trials, get_total_violation, select_front
from paretune.storage.records import (
    ENSEMBLE,
    Curves,
    Diagnostics,
    Front,
    ModelCard,
    NetworkSource,
    ReferenceScores,
    TrialRecord,
)
from paretune.storage.recovery import get_listing_order, is_refitted
from paretune.storage.run import Run
from paretune.storage.trial_store import TrialStore, load_checkpoint
from paretune.storage.usage import make_usage_example
from paretune.training.checkpoint import KERAS_FILE
from paretune.training.jobs import ExportJob, ExportResult, Failure, ImportanceRequest, Job


def build_front(
    store: TrialStore, scorer: Scorer, policy: TimePolicy, executor: Executor
) -> tuple[Front, list[ExportedModel]]:
    """Re-evaluates the top trials if there is time, and exports the front's models."""
    run, is_enabled = store.run, store.run.config.search.finals
    selection = Reevaluation(store, scorer, policy, executor).select_models() if is_enabled else None
    is_final = not policy.budget.is_interrupted
    if selection is None:
        trials = get_rankable_trials(store.trials)
        trials = select_front(trials, run.info.objectives, run.constraints, run.config.search.front_size)
        selection = Selection(load_search_candidates(run, trials, scorer.dataset, executor))
    if not selection.models:
        raise RunError("The best trials have no checkpoint, and failed when they were trained again.")
    if policy.distills and selection.is_reevaluated:
        # The students are exported before the runners-up, since each adds more to the front.
        selection.models[1:1] = Distillation(store, scorer, policy, executor).train_students(selection)
    if selection.baseline is None and store.baseline and store.baseline.state == "complete":
        candidates = [model for model in selection.models if model.name == str(store.baseline.number)]
        candidates = candidates or load_search_candidates(run, [store.baseline], scorer.dataset, executor)
        selection.baseline = next(iter(candidates), None)
    selection.models.sort(key=lambda model: model.name != ENSEMBLE)
    selection.models = rank_candidates(selection, run, scorer)

    candidates = list(
        dict.fromkeys([selection.models[0], *filter(None, [selection.baseline]), *selection.models])
    )
    importance = request_importance(scorer, candidates[0], policy.budget, reevaluates=is_enabled)
    exports, failures = _export_candidates(
        candidates, executor, policy, importance, has_baseline=selection.baseline is not None
    )
    exported = [model for model in selection.models if model in exports]
    if not exported:
        raise failures[candidates[0]]
    evaluations = {
        model: evaluate_model(scorer, model, export, selection.seed_noise)
        for model, export in exports.items()
    }
    references = {
        "recommended": evaluations[exported[0]],
        "dummy": evaluate_dummy(scorer, is_reevaluated=selection.is_reevaluated),
    }
    if selection.baseline in evaluations:
        references["baseline"] = evaluations[selection.baseline]
    exported.sort(key=lambda model: get_listing_order(model.name))
    models = [describe_model(run, m, exports[m], evaluations[m], references) for m in exported]
    notes = [*map(str, failures.values()), *_describe_stopped_baseline(store)]
    if skipped_count := len(set(selection.models) - {*exports, *failures}):
        notes.append(
            f"The time ran out before {skipped_count} more models were exported."
            " `export --trial` still builds any trial's."
        )
    if is_enabled and is_final and not selection.is_reevaluated:
        notes.append("There was no time to re-evaluate, so these are the search's own scores and weights.")
    if (source := run.info.source) and source.model and not find_requested_model(exported, run):
        notes.append(
            f"Model {source.model} could not be refitted in the time, so the front has other models."
        )
    front = Front(
        trial_count=len(store.trials),
        is_final=is_final,
        is_reevaluated=selection.is_reevaluated,
        models=[model.card for model in models],
        dummy=references["dummy"].reference_scores,
        baseline=references["baseline"].reference_scores if "baseline" in references else None,
        notes=notes,
    )
    return front, models


def build_script_front(store: TrialStore, *, is_final: bool) -> tuple[Front, list[ExportedModel]]:
    """A script's models are the files that its trials saved."""
    run = store.run
    models = {t.number: model for t in store.top_trials if (model := load_script_model(run, t))}
    trials = [trial for trial in store.top_trials if trial.number in models]
    trials = select_front(trials, run.info.objectives, run.constraints, run.config.search.front_size)
    if not trials:
        raise RunError(
            f"No trial left a model in {run.directory / 'weights'}. Run more trials with --trials."
        )
    models[trials[0].number].card.recommended = True
    baseline = store.baseline
    front = Front(
        trial_count=len(store.trials),
        is_final=is_final,
        is_reevaluated=False,
        models=[models[trial.number].card for trial in trials],
        dummy=ReferenceScores(validation={}, test={}),
        baseline=ReferenceScores(validation=baseline.validation, test={})
        if baseline and baseline.state == "complete"
        else None,
        notes=_describe_stopped_baseline(store),
    )
    return front, [models[trial.number] for trial in trials]


def _describe_stopped_baseline(store: TrialStore) -> list[str]:
    """A gain over an undertrained baseline would be too large."""
    if not store.baseline or store.baseline.state != "stopped":
        return []
    return [
        f"The baseline was stopped at epoch {store.baseline.epochs}, so only its search scores are compared."
    ]


def load_script_model(run: Run, trial: TrialRecord) -> ExportedModel | None:
    if (checkpoint := load_checkpoint(run, trial)) is None:
        return None
    card = ModelCard(
        **dict(Metrics.model_validate(dict(trial))),
        name=str(trial.number),
        trials=[trial.number],
        networks=[trial.trial_config],
        trained_on="the script's own data",
        inputs=[],
        heads=[],
        dialect=run.info.dialect,
        code=run.config.train,
        versions=run.info.versions,
        usage=make_usage_example([], [], run.config.train),
    )
    empty = dict.fromkeys(("training_loss", "validation_loss", "training_metric"), ())
    curves = {
        key: Curves.model_validate(
            empty | {"metric": key, "validation_metric": checkpoint.curves.values[:, 3, index]}
        )
        for index, key in enumerate(run.config.objectives)
    }
    diagnostics = Diagnostics(epochs=checkpoint.curves.epochs.tolist(), curves=curves, held_out="validation")
    return ExportedModel(card, diagnostics, checkpoint.weights[KERAS_FILE].tobytes())


def export_trial(run: Run, trial: TrialRecord, scorer: Scorer, executor: Executor) -> ExportedModel:
    """One trial that is not on the front, from its checkpoint or else trained again with its own seeds."""
    candidates = load_search_candidates(run, [trial], scorer.dataset, executor)
    if not candidates:
        raise RunError(f"Trial {trial.number} failed or diverged when it was trained again.")
    exports, failures = _export_candidates(candidates, executor)
    if failures:
        raise failures[candidates[0]]
    ((candidate, export),) = exports.items()
    references = {"dummy": evaluate_dummy(scorer, is_reevaluated=False)}
    return describe_model(run, candidate, export, evaluate_model(scorer, candidate, export), references)


def reproduce_model(run: Run, card: ModelCard, scorer: Scorer, executor: Executor) -> bytes | None:
    """The card's model.keras, from checkpoints or trained again. None if that does not give its scores."""
    trials = {trial.number: trial for trial in run.records}
    networks: dict[NetworkSource, TrainedNetwork] = {}
    teachers = card.sources[0].teachers if card.sources else ()
    for source in dict.fromkeys(teachers or card.sources):
        trial = trials[source.trial]
        if source.stage == "search":
            candidate = next(iter(load_search_candidates(run, [trial], scorer.dataset, executor)), None)
        else:
            job = make_training_job(trial, source, scorer.dataset)
            result = run_required_jobs("retraining", [job], executor).get(job)
            candidate = make_candidate(trial, source, job, result)
        if candidate is None:
            return None
        networks[source] = candidate.networks[0]
    if not networks:
        return None
    if teachers:
        student = retrain_student(
            card.networks[0], card.sources[0], [networks[t] for t in teachers], executor
        )
        if student is None:
            return None
        networks[card.sources[0]] = student
    export_job = _make_export_job([networks[source] for source in card.sources])
    export = run_required_jobs("exporting", [export_job], executor)[export_job]
    if not isinstance(export, ExportResult):
        return None
    scores = scorer.compute_scores(export.test, card.thresholds) if card.test else {}
    keys = [key for head in card.heads if (key := f"{head.name}/{head.metrics[0]}") in card.test]
    is_same = all(np.isclose(scores.get(key, np.nan), card.test[key], rtol=1e-3) for key in keys)
    return export.file if is_same else None


def remove_lost_models(run: Run, front: Front, lost: Sequence[ModelCard]) -> Front | None:
    """The front without the models whose files cannot be rebuilt. None if no model is left."""
    lost_names = [card.name for card in lost]
    models = [card for card in front.models if card.name not in lost_names]
    if not lost or not models:
        return front if models else None
    if front.recommended.name in lost_names:
        best = select_front(models, run.info.objectives, run.constraints, 1)[0]
        models = [
            card.model_copy(
                update={
                    "recommended": card is best,
                    "differences": {
                        key: value for key, value in card.differences.items() if key != "recommended"
                    },
                }
            )
            for card in models
        ]
    notes = [f"The file of model {name} was damaged and could not be rebuilt." for name in lost_names]
    return front.model_copy(update={"models": models, "notes": [*front.notes, *notes]})


def should_replace_front(run: Run, saved: Front, new: Front) -> bool:
    """A finished front stays until a finished one is at least as good on validation rows."""
    if not saved.is_final or not new.is_final:
        return not saved.is_final
    if saved.is_reevaluated != new.is_reevaluated:  # the search's own scores are optimistic
        return new.is_reevaluated

    def get_sort_key(front: Front) -> tuple[float, ...]:
        card, objectives = front.recommended, run.info.objectives
        error = float(scalarize(get_errors([card], objectives), get_head_priorities(objectives))[0])
        # A shorter start can reach the same scores, yet lack the time for the refits or the other models.
        completeness = (is_refitted(card), len(front.models)) if front.is_reevaluated else ()
        return (
            get_total_violation(card, run.constraints),
            round(error, 6),
            *(-part for part in completeness),
        )

    return get_sort_key(new) <= get_sort_key(saved)


def _make_export_job(networks: Sequence[TrainedNetwork], importance: ImportanceRequest | None = None) -> Job:
    return ExportJob(tuple((network.fold_job, network.weights) for network in networks), importance)


def _export_candidates(
    candidates: Sequence[ModelCandidate],
    executor: Executor,
    policy: TimePolicy | None = None,
    importance: ImportanceRequest | None = None,
    *,
    has_baseline: bool = False,
) -> tuple[dict[ModelCandidate, ExportResult], dict[ModelCandidate, Exception]]:
    """The recommended model and any baseline come first, and are exported whatever the time."""
    jobs = {
        _make_export_job(candidate.networks, importance if candidate is candidates[0] else None): candidate
        for candidate in candidates
    }
    estimates = {
        job: policy.estimate_export_seconds(int(model.values["parameters"]), len(set(model.networks)))
        if policy
        else 0
        for job, model in jobs.items()
    }
    get_seconds_left = policy.get_export_seconds_left if policy else lambda: math.inf
    queue = JobQueue("exporting", estimates, get_seconds_left, required_count=1 + has_baseline)
    executor.run_jobs(queue)
    results = {jobs[job]: result for job, result in queue.results.items()}
    failures = {
        model: to_exception(result, f"Model {model.name} could not be exported. ")
        for model, result in results.items()
        if isinstance(result, Failure)
    }
    return {model: result for model, result in results.items() if isinstance(result, ExportResult)}, failures
