"""Optuna's ask and tell, on a study in memory that also holds the running trials.

A built-in sampler's cost grows with the study, so its study is rebuilt from a bounded window of the
history: the best trials and the latest. A sampler of the user's sees the whole history.
A built-in sampler also sees a penalty on each trial's work, so it prefers the cheaper of two equally good ones.
"""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseGASampler, BaseSampler
from optuna.trial import TrialState

from paretune.config.constraint import Constraint
from paretune.config.distributions import Range, get_choices, get_condition
from paretune.config.schema import SearchConfig
from paretune.config.search_space import Params, SearchSpace, format_value
from paretune.config.trial_config import TrialConfig, Value, estimate_step_seconds
from paretune.errors import InputError
from paretune.pareto.objective import ERROR_FLOOR, Objective, get_head_priorities, scalarize
from paretune.storage.ranking import get_errors, rank_models
from paretune.storage.records import TrialRecord
from paretune.storage.study import get_violations, to_optuna_distribution

_BEST_TRIAL_COUNT, _LATEST_TRIAL_COUNT = 40, 110
_TPE_WINDOW_INTERVAL = 50  # trials between two rebuilds of the study
_POPULATION_SIZE = 24
_STARTUP_TRIAL_COUNT = 8
_MAX_SEPARATE_HEADS = 3
_MAX_ASK_COUNT, _MAX_CUSTOM_ASK_COUNT, _MAX_RANDOM_DRAW_COUNT = 2, 100, 20
_MAX_LOG_ERROR = 100.0
_MAX_WORK_PENALTY = 0.1  # half the work is worth at most 7% more error
_MIN_PENALTY_TRIAL_COUNT = 4


class _AskTellStudy(optuna.Study):
    """`GridSampler` and `BruteForceSampler` call `stop`, which Optuna allows only inside `optimize`."""

    is_stopped = False

    def stop(self) -> None:
        self.is_stopped = True


class Sampler:
    def __init__(
        self,
        space: SearchSpace,
        search: SearchConfig,
        objectives: Sequence[Objective],
        history: Sequence[TrialRecord],
        custom_sampler: BaseSampler | None = None,
    ) -> None:
        self._space, self._name, self._objectives = space, search.sampler, objectives
        self._custom_sampler = custom_sampler
        self._constraints = [Constraint.parse(text) for text in search.limits]
        self._distributions = {name: to_optuna_distribution(entry) for name, entry in space.searched.items()}
        if custom_sampler is None:
            self._distributions = {
                name: _to_continuous_distribution(distribution)
                for name, distribution in self._distributions.items()
            }
        self._identities = {hash(trial.trial_config.identity) for trial in history}
        self._rng = np.random.default_rng([search.seed, len(history)])
        self._grid = space.iterate_grid()
        self._uses_study = self._name not in ("grid", "random")
        self._window = [trial for trial in history if _is_informative(trial) and self._uses_study]
        self._running: dict[str, tuple[Params, optuna.Trial]] = {}  # by `TrialConfig.identity`
        self._work_penalty = 0.0  # added to each log error, for each unit of log work
        self._rebuild_study()

    def ask(self) -> tuple[Params, TrialConfig] | None:
        """A configuration that has not been tried, or None if the space is exhausted."""
        for params, trial in self._iterate_draws():
            trial_config = self._space.to_trial_config(params)
            if self.register_if_new(trial_config):
                if self._uses_study:
                    self._running[trial_config.identity] = (params, trial or self._start_trial(params))
                return params, trial_config
            if trial:
                self._study.tell(trial, state=TrialState.FAIL)
        return None

    def tell(self, record: TrialRecord) -> None:
        """Also takes trials that were not asked for, such as the initial ones."""
        _, trial = self._running.pop(record.trial_config.identity, (None, None))
        if not (_is_informative(record) and self._uses_study):
            if trial:
                self._study.tell(trial, state=TrialState.FAIL)
            return
        trial = trial or self._start_trial(record.params)
        for key, violation in self._get_violations(record).items():
            trial.set_constraint(key, violation)
        state, values = self._get_outcome(record)
        self._study.tell(trial, values, state)
        self._window.append(record)
        self._told_count += 1
        # A genetic sampler takes the window as its parents, so each rebuild starts a generation.
        # TPE's is rebuilt sooner while it is small, so that the work penalty follows the first results.
        tpe_interval = np.clip(
            len(self._window) - self._told_count, _STARTUP_TRIAL_COUNT, _TPE_WINDOW_INTERVAL
        )
        interval = tpe_interval if self._name == "tpe" else _POPULATION_SIZE
        if self._custom_sampler is None and self._told_count >= interval:
            self._rebuild_study()

    def register_if_new(self, trial_config: TrialConfig) -> bool:
        """False if a configuration that trains identically has been tried or is running."""
        identity = hash(trial_config.identity)
        is_new = identity not in self._identities
        self._identities.add(identity)
        return is_new

    def _iterate_draws(self) -> Iterator[tuple[Params, optuna.Trial | None]]:
        """The sampler's draws and, in case they are all duplicates, random ones and then the grid."""
        if self._custom_sampler:
            for _ in range(len(self._identities) + _MAX_CUSTOM_ASK_COUNT):
                if not self._study.is_stopped:
                    yield self._suggest(self._study.ask())
            return
        for _ in range(_MAX_ASK_COUNT * self._uses_study):
            yield self._suggest(self._study.ask())
        for _ in range(_MAX_RANDOM_DRAW_COUNT * (self._name != "grid")):
            yield self._space.sample(self._rng), None
        for params in self._grid:
            yield params, None

    def _suggest(self, trial: optuna.Trial) -> tuple[Params, optuna.Trial]:
        def suggest_value(name: str) -> Value:
            distribution, entry = self._distributions[name], self._space.searched[name]
            if isinstance(distribution, CategoricalDistribution):
                choice = trial.suggest_categorical(name, distribution.choices)
                return (get_choices(entry) or [])[distribution.choices.index(choice)]
            assert isinstance(distribution, IntDistribution | FloatDistribution) and isinstance(entry, Range)
            suggest: Any = (
                trial.suggest_int if isinstance(distribution, IntDistribution) else trial.suggest_float
            )
            value = suggest(
                name, distribution.low, distribution.high, step=distribution.step, log=distribution.log
            )
            return entry.round_value(value)

        try:
            return self._space.draw(suggest_value), trial
        except ValueError as error:
            raise InputError(f"The sampler cannot draw from the space: {error}") from error

    def _start_trial(self, params: Params) -> optuna.Trial:
        self._study.enqueue_trial(self._to_optuna_params(params))
        return self._suggest(self._study.ask())[1]

    def _rebuild_study(self) -> None:
        if self._custom_sampler is None:
            complete = [trial for trial in self._window if trial.state == "complete"]
            best = rank_models(complete, self._objectives, self._constraints)[:_BEST_TRIAL_COUNT]
            self._work_penalty = choose_work_penalty(complete, self._objectives)
            window = {trial.number: trial for trial in (*best, *self._window[-_LATEST_TRIAL_COUNT:])}
            self._window = [window[number] for number in sorted(window)]
        self._sampler = self._custom_sampler or self._create_sampler()
        directions: Any = ["minimize"] * len(self._reduce_errors(np.zeros(len(self._objectives))))
        storage = optuna.storages.InMemoryStorage()
        name = optuna.create_study(storage=storage, directions=directions).study_name
        self._study, self._told_count = _AskTellStudy(name, storage, self._sampler), 0
        self._study.add_trials(map(self._to_frozen_trial, self._window))
        self._running = {
            key: (params, self._start_trial(params)) for key, (params, _) in self._running.items()
        }

    def _create_sampler(self) -> BaseSampler:
        seed = int(self._rng.integers(2**31))
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            if self._name == "nsga2":
                return optuna.samplers.NSGAIISampler(population_size=_POPULATION_SIZE, seed=seed)
            if self._name == "nsga3":
                return optuna.samplers.NSGAIIISampler(population_size=_POPULATION_SIZE, seed=seed)
            is_conditional = any(map(get_condition, self._space.searched.values()))
            return optuna.samplers.TPESampler(
                n_startup_trials=_STARTUP_TRIAL_COUNT,
                multivariate=True,
                group=is_conditional,
                constant_liar=True,
                seed=seed,
            )

    def _to_optuna_params(self, params: Params) -> dict[str, Any]:
        return {name: format_value(params[name]) for name in self._distributions if name in params}

    def _to_frozen_trial(self, record: TrialRecord) -> optuna.trial.FrozenTrial:
        state, values = self._get_outcome(record)
        params = self._to_optuna_params(record.params)
        return optuna.trial.create_trial(
            state=state,
            values=values,
            params=params,
            distributions={name: self._distributions[name] for name in params},
            system_attrs={f"{type(self._sampler).__name__}:generation": 0},
            constraints=self._get_violations(record),
        )

    def _get_violations(self, record: TrialRecord) -> dict[str, float]:
        """TPE ranks pruned trials above infeasible ones, so divergence must be a violation too."""
        return get_violations(record, self._constraints) | {"diverged": float(record.state == "diverged")}

    def _get_outcome(self, record: TrialRecord) -> tuple[TrialState, list[float] | None]:
        """A genetic sampler fills its generations with complete trials only, so it gets every trial as one."""
        if record.state != "complete" and not isinstance(self._sampler, BaseGASampler):
            return TrialState.PRUNED, None
        log_errors = np.log(get_errors([record], self._objectives)[0] + ERROR_FLOOR)
        log_errors += self._work_penalty * np.log(estimate_work(record))
        return TrialState.COMPLETE, self._reduce_errors(log_errors.clip(max=_MAX_LOG_ERROR))

    def _reduce_errors(self, log_errors: np.ndarray) -> list[float]:
        """With many heads nearly all trials are non-dominated, so the mean and the worst head replace them."""
        is_head = get_head_priorities(self._objectives) > 0
        if isinstance(self._sampler, optuna.samplers.CmaEsSampler):  # it takes one objective
            return [float(log_errors[is_head].mean())]
        if is_head.sum() <= _MAX_SEPARATE_HEADS:
            return log_errors.tolist()
        return [log_errors[is_head].mean(), log_errors[is_head].max(), *log_errors[~is_head]]


def estimate_work(trial: TrialRecord) -> float:
    """The nominal seconds of its training, for each row."""
    batch_size = trial.trial_config.batch_size
    return max(trial.epochs, 1) * estimate_step_seconds(trial.parameters, batch_size) / batch_size


def choose_work_penalty(trials: Sequence[TrialRecord], objectives: Sequence[Objective]) -> float:
    """Errors count as equal within the spread of the better trials, so the penalty scales with that spread."""
    if len(trials) < _MIN_PENALTY_TRIAL_COUNT or any(objective.is_cost for objective in objectives):
        return 0.0
    scores = scalarize(get_errors(trials, objectives).clip(max=1e30), get_head_priorities(objectives))
    low, median = np.quantile(scores, [0.1, 0.5])
    return float(min(median - low, _MAX_WORK_PENALTY))


def _is_informative(trial: TrialRecord) -> bool:
    return not trial.is_baseline and trial.state != "failed"


def _to_continuous_distribution(distribution: BaseDistribution) -> BaseDistribution:
    """Discrete ranges are drawn as continuous ones and rounded, which costs TPE a third as much."""
    if isinstance(distribution, IntDistribution | FloatDistribution) and distribution.step:
        margin = 0.499 * distribution.step
        return FloatDistribution(distribution.low - margin, distribution.high + margin, distribution.log)
    return distribution
