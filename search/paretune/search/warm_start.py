"""The initial trials of a warm start: another run's best trials, mapped into the new space."""

from functools import partial
from typing import Any

from paretune.config.distributions import LAYER_LIST_KEYS, get_grid
from paretune.config.schema import ResolvedConfig
from paretune.config.search_space import Params, SearchSpace
from paretune.errors import InputError
from paretune.storage.directory import RunPlan
from paretune.storage.ranking import get_rankable_trials, rank_models
from paretune.storage.records import RunSource, TrialRecord
from paretune.storage.run import Run

_MAX_TRIAL_COUNT = 8


def plan_warm_start(previous: Run, config: ResolvedConfig, default_params: list[Params]) -> RunPlan:
    """The best trials of `previous` come first, and then `default_params`, which suit the new table."""
    if bool(previous.config.train) != bool(config.train):
        raise InputError(
            f"--warm-start {previous.directory}: only one of the two searches has a `train:` script, so their"
            " hyperparameters do not correspond."
        )
    space, trials = SearchSpace(config), _rank_trials(previous)
    if not trials:
        raise InputError(f"--warm-start {previous.directory}: that run has no finished trial.")
    values = [_get_values(previous, trial) for trial in trials]
    known_keys = {name.partition("/")[0] for trial_values in values for name in trial_values}
    if space.searched and known_keys.isdisjoint(name.partition("/")[0] for name in space.searched):
        raise InputError(
            f"--warm-start {previous.directory}: that run has none of the searched keys: {', '.join(space.searched)}."
        )
    selected: dict[str, tuple[int, Params]] = {}  # by `TrialConfig.identity`
    for trial, trial_values in zip(trials, values, strict=True):
        params = space.find_nearest(_fill_defaults(space, trial_values, next(iter(default_params), {})))
        params = _snap_to_grid(space, params) if config.search.sampler == "grid" else params
        selected.setdefault(space.to_trial_config(params).identity, (trial.number, params))
        if len(selected) == _MAX_TRIAL_COUNT:
            break
    numbers, initial_params = map(list, zip(*selected.values(), strict=True))
    source = RunSource(kind="warm_start", name=previous.directory.resolve().name, trials=numbers)
    return RunPlan(config, initial_params + default_params, source)


def _rank_trials(run: Run) -> list[TrialRecord]:
    """The trials of the recommended model, then those of the rest of the front, then the runners-up."""
    cards = sorted(run.saved_front.models if run.saved_front else [], key=lambda card: not card.recommended)
    ranked = rank_models(get_rankable_trials(run.records), run.info.objectives, run.constraints)
    trials = {trial.number: trial for trial in run.records}
    numbers = [number for card in cards for number in card.trials]
    numbers += [trial.number for trial in (*run.top_trials, *ranked[: 4 * _MAX_TRIAL_COUNT])]
    return [trials[number] for number in dict.fromkeys(numbers) if number in trials]


def _get_values(run: Run, trial: TrialRecord) -> Params:
    """The trial's parameters, with its layers both as a list of widths and as a width and a depth."""
    values: Params = {}
    if not (run.config.train or run.config.model):
        branches = zip(run.config.heads, trial.trial_config.branches, strict=True)
        blocks = [
            ("trunk", "", trial.trial_config.trunk),
            *(("branches", f"/{h}", branch) for h, branch in branches),
        ]
        for key, suffix, layers in blocks:
            widths, (width_key, depth_key) = tuple(layer.width for layer in layers), LAYER_LIST_KEYS[key]
            values |= {key + suffix: widths, depth_key + suffix: len(widths)}
            values |= {width_key + suffix: max(widths)} if widths else {}
    return values | trial.params


def _fill_defaults(space: SearchSpace, values: Params, defaults: Params) -> Params:
    """A parameter that is new, or whose choice is no longer offered, takes its value from `defaults`."""
    filled = {}
    for name, distribution in space.searched.items():
        value = values.get(name)
        if isinstance(value, tuple) and (
            lists := [c for c in get_grid(distribution) if isinstance(c, tuple)]
        ):
            value = min(lists, key=partial(_measure_list_distance, value))
        elif isinstance(value, str) and value not in get_grid(distribution):
            value = None
        if (value := defaults.get(name) if value is None else value) is not None:
            filled[name] = value
    return filled


def _measure_list_distance(first: tuple, second: tuple) -> tuple[bool, int, float]:
    totals = [sum(item for item in items if not isinstance(item, str)) for items in (first, second)]
    return first != second, abs(len(first) - len(second)), abs(totals[0] - totals[1])


def _snap_to_grid(space: SearchSpace, params: Params) -> Params:
    """A continuous range has more values than its grid."""

    def snap_value(name: str) -> Any:
        grid: list = get_grid(space.searched[name])
        value: Any = params.get(name, grid[0])
        return value if value in grid else min(grid, key=lambda point: abs(point - value))

    return space.draw(snap_value)
