"""The top trials train again with new seeds on new splits. The front and an ensemble are then refitted."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

from paretune.metrics.scoring import Scorer
from paretune.pareto.objective import Metrics
from paretune.search.budget import TimePolicy
from paretune.search.search_stage import MIN_REEVALUATION_COUNT, get_reevaluation_count
from paretune.search.stages import Executor, JobQueue, PriorityJobQueue
from paretune.selection.candidates import (
    ModelCandidate,
    Selection,
    has_converged,
    make_candidate,
    make_training_job,
)
from paretune.selection.ensemble import MAX_ENSEMBLE_SIZE, EnsembleSelector
from paretune.selection.noise import SeedNoise
from paretune.storage.ranking import get_rankable_trials, rank_models, select_front
from paretune.storage.records import ENSEMBLE, NetworkSource, TrialRecord
from paretune.storage.trial_store import TrialStore, load_checkpoint
from paretune.training.jobs import Job, TrainingResult

_ATTEMPTS_PER_TRIAL = 1000  # spaces the trials' seeds apart


class Reevaluation:
    def __init__(self, store: TrialStore, scorer: Scorer, policy: TimePolicy, executor: Executor) -> None:
        self._store, self._scorer, self._policy, self._executor = store, scorer, policy, executor
        self._run = store.run
        self._selector = EnsembleSelector(scorer, self._run.info.objectives)
        self._allows_ensemble = self._run.info.source is None or self._run.info.source.allows_ensemble
        self._attempt_counts: Counter[int] = Counter()

    def select_models(self) -> Selection | None:
        """None if the search's best trial could not be re-evaluated."""
        candidates = self._reevaluate_trials()
        if not candidates:
            return None
        singles = list({candidate.name: candidate for candidate in reversed(candidates)}.values())[::-1]
        baseline = next((candidate for candidate in singles if candidate.trial.is_baseline), None)
        front, selected = self._select_front(singles), self._select_networks(candidates)
        self._refit(
            [*front[:1], *selected[: MAX_ENSEMBLE_SIZE // 2], *front, *filter(None, [baseline])], selected
        )
        networks = [
            candidate.networks[selected[:index].count(candidate) % len(candidate.networks)]
            for index, candidate in enumerate(selected)
        ]
        for candidate in candidates:
            candidate.networks = candidate.networks[:1]
        seed_noise = SeedNoise.estimate(candidates, self._run.info.objectives)
        selection = Selection(front, baseline, candidates, networks or front[0].networks, seed_noise)
        if len(set(networks)) > 1:
            self._add_ensemble(selection, selected)
        return selection

    def _reevaluate_trials(self) -> list[ModelCandidate]:
        if (
            self._store.top_trials[0].state != "complete"
            or self._get_seconds_left_without_distillation() <= 0
        ):
            return []
        checkpoints = {trial.number: load_checkpoint(self._run, trial) for trial in self._store.top_trials}
        predictions = {
            number: checkpoint.predictions for number, checkpoint in checkpoints.items() if checkpoint
        }
        has_ensemble = predictions and self._allows_ensemble
        indexes = self._selector.select_networks(list(predictions.values())) if has_ensemble else []
        trials = self._choose_trials([list(predictions)[index] for index in indexes])
        reserve = self._policy.get_refit_reserve(trials, len(self._store.front))
        results = self._train(
            "re-evaluating",
            "finals",
            trials,
            self._policy.estimate_reevaluation_seconds,
            lambda: self._get_seconds_left() - reserve,
        )
        candidates = []
        for trial, candidate in zip(trials, results, strict=True):
            if candidate:
                checkpoint = checkpoints.get(trial.number) or load_checkpoint(self._run, trial)
                candidate.curves = checkpoint.curves if checkpoint else None
                candidate.search_predictions = checkpoint.predictions if checkpoint else None
                candidate.metrics = candidate.metrics.model_copy(update={"latency_ms": trial.latency_ms})
                if all(objective.key in candidate.values for objective in self._run.info.objectives):
                    candidates.append(candidate)
        has_best = bool(candidates) and candidates[0] is results[0]
        return candidates if has_best or self._run.search_row_fraction < 1 else []

    def _choose_trials(self, trial_numbers: list[int]) -> list[TrialRecord]:
        """Alternately from the front and from an ensemble of the top trials. A trial can come twice."""
        store, count = self._store, get_reevaluation_count(self._store)
        # Each entry is a trial's number and the index of its repeat.
        front = [(trial.number, 0) for trial in store.front]
        selected = [
            (number, trial_numbers[:index].count(number)) for index, number in enumerate(trial_numbers)
        ]
        alternating = [e for pair in itertools.zip_longest(front, selected) for e in pair if e and e[1] < 2]
        entries = list(dict.fromkeys([*alternating, *((trial.number, 0) for trial in store.top_trials)]))
        # The rest of the front follows, so that each head's best trial takes part.
        entries = entries[:count] + [entry for entry in entries[count:] if entry in front]
        trials_by_number = {trial.number: trial for trial in store.top_trials}
        trials = [trials_by_number[number] for number, _ in entries]
        if store.baseline and store.baseline.state == "complete" and store.baseline not in trials:
            trials.insert(MIN_REEVALUATION_COUNT // 2, store.baseline)
        if self._run.search_row_fraction < 1:
            # The sampler tunes to the subset, while the initial trials were not drawn for it.
            initial = [
                t for t in get_rankable_trials(store.trials) if t.params in self._run.info.initial_params
            ]
            for best in rank_models(initial, self._run.info.objectives, self._run.constraints)[:1]:
                if best not in trials[:2]:
                    trials.insert(1, best)
        return trials

    def _select_networks(self, candidates: list[ModelCandidate]) -> list[ModelCandidate]:
        group_count = len(set(self._scorer.dataset.groups[candidates[0].predictions.rows]))
        if len(candidates) < 2 or group_count < 2 or not self._allows_ensemble:
            return []
        indexes = self._selector.select_networks([candidate.predictions for candidate in candidates])
        return [candidates[index] for index in indexes]

    def _refit(self, first: list[ModelCandidate], selected: list[ModelCandidate]) -> None:
        """One refit for each of `first`, then more until each has one for each time that it is in `selected`."""
        candidates = list(dict.fromkeys(first))
        candidates += (Counter(selected) - Counter(candidates)).elements()
        trials = [candidate.trial for candidate in candidates]
        refits = self._train(
            "refitting", "refit", trials, self._policy.estimate_refit_seconds, self._get_seconds_left
        )
        for candidate, refit in zip(candidates, refits, strict=True):
            if refit and has_converged(refit, candidate, self._run.info.objectives):
                candidate.networks.insert(-1, refit.networks[0])  # the re-evaluated network is the fallback

    def _add_ensemble(self, selection: Selection, selected: list[ModelCandidate]) -> None:
        networks, models = selection.ensemble, [candidate.predictions for candidate in selection.reevaluated]
        predictions, selection.trial_optimism = self._selector.cross_validate(models)
        thresholds = self._scorer.tune_thresholds(predictions)
        metrics = Metrics(
            validation=self._scorer.compute_scores(predictions, thresholds),
            thresholds=thresholds,
            # An upper bound, until the export measures it.
            latency_ms=sum(network.trial.latency_ms or 0 for network in set(networks)) or None,
        )
        validated = [candidate.validated_networks[0] for candidate in selected]
        selection.models.append(
            ModelCandidate(ENSEMBLE, networks, predictions, metrics, selected[0].curves, validated)
        )

    def _train(
        self,
        label: str,
        stage: Literal["finals", "refit"],
        trials: Sequence[TrialRecord],
        estimate_seconds: Callable[[TrialRecord], float],
        get_seconds_left: Callable[[], float],
    ) -> list[ModelCandidate | None]:
        sources = [
            NetworkSource(trial=t.number, stage=stage, attempt=self._get_next_attempt(t)) for t in trials
        ]
        jobs = [make_training_job(t, s, self._scorer.dataset) for t, s in zip(trials, sources, strict=True)]
        if stage == "finals" and self._policy.distills:
            jobs = [replace(job, returns_fold_weights=True) for job in jobs]
        estimates: dict[Job, float] = {job: estimate_seconds(t) for job, t in zip(jobs, trials, strict=True)}
        queue = JobQueue(label, estimates, get_seconds_left)
        if self._run.search_row_fraction < 1:
            # The best trial has to see all rows, so it may take the students' time. Even an unfinished
            # training on all rows is better than the search's on a subset.
            get_first_seconds_left = self._get_seconds_left_without_distillation
            queue = PriorityJobQueue(
                label,
                estimates,
                get_seconds_left,
                get_first_seconds_left,
                accepts_partial_result=stage == "finals",
            )
        self._executor.run_jobs(queue)
        results = list(map(queue.results.get, jobs))
        if stage == "finals":
            self._policy.record_reevaluations(
                {
                    trial.number: result.seconds
                    for trial, result in zip(trials, results, strict=True)
                    if isinstance(result, TrainingResult) and result.state == "complete"
                }
            )
        return list(map(make_candidate, trials, sources, jobs, results, strict=True))

    def _get_next_attempt(self, trial: TrialRecord) -> int:
        """A trial gets the same seeds whenever it is re-evaluated, so two starts' fronts are comparable."""
        self._attempt_counts[trial.number] += 1
        return trial.number * _ATTEMPTS_PER_TRIAL + self._attempt_counts[trial.number]

    def _get_seconds_left(self) -> float:
        return self._policy.get_refit_seconds_left(len(self._store.front))

    def _get_seconds_left_without_distillation(self) -> float:
        return self._policy.get_distillation_seconds_left(len(self._store.front))

    def _select_front(self, candidates: list[ModelCandidate]) -> list[ModelCandidate]:
        run = self._run
        return select_front(candidates, run.info.objectives, run.constraints, run.config.search.front_size)
