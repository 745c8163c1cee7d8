"""The dimensions of a search, and the conversion from drawn parameters to a `TrialConfig`."""

import graphlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from paretune.config.distributions import (
    LAYER_LIST_KEYS,
    Distribution,
    Range,
    get_choices,
    get_condition,
    get_grid,
)
from paretune.config.schema import HEAD_OVERRIDES, BaselineConfig, ResolvedConfig
from paretune.config.trial_config import Layer, TrainingConfig, TrialConfig, Value

if TYPE_CHECKING:
    from numpy.random import Generator

Params = dict[str, Value]  # by "KEY", or by "KEY/HEAD" for one that is drawn for each head


class SearchSpace:
    """The entries of `space` and of the heads, by parameter name.

    Attributes:
        distributions: Every entry by parameter name, each after those that its condition names.
        fixed: The unconditional entries that have one value.
        searched: All other entries.
    """

    def __init__(self, config: ResolvedConfig) -> None:
        self._config = config
        entries = {key: entry for key, entry in config.space.items() if key not in config.per_head_keys}
        for key, (head, head_config) in itertools.product(HEAD_OVERRIDES, config.heads.items()):
            if getattr(head_config, key) is not None:
                entries[f"{key}/{head}"] = getattr(head_config, key)
            elif key in config.per_head_keys and key in config.space:
                is_replaced = head_config.branches is not None and key in LAYER_LIST_KEYS["branches"]
                entries |= {} if is_replaced else {f"{key}/{head}": config.space[key]}
        order = graphlib.TopologicalSorter({name: get_condition(entry) for name, entry in entries.items()})
        self.distributions: dict[str, Distribution] = {name: entries[name] for name in order.static_order()}
        self.fixed: Params = {
            name: choices[0]
            for name, entry in self.distributions.items()
            if len(choices := get_choices(entry) or []) == 1 and not get_condition(entry)
        }
        self.searched = {name: entry for name, entry in self.distributions.items() if name not in self.fixed}

    def draw(self, draw_value: Callable[[str], Value]) -> Params:
        """Calls `draw_value(name)` for each searched parameter that is active."""
        params = dict(self.fixed)
        for name in self.searched:
            if self._is_active(name, params):
                params[name] = draw_value(name)
        return params

    def sample(self, rng: Generator) -> Params:
        """A uniform random draw."""

        def draw_value(name: str) -> Value:
            distribution = self.searched[name]
            if (choices := get_choices(distribution)) is not None:
                return choices[rng.integers(len(choices))]
            assert isinstance(distribution, Range)
            return distribution.get_quantile(rng.random())

        return self.draw(draw_value)

    def iterate_grid(self) -> Iterator[Params]:
        unconditional = {n: get_grid(entry) for n, entry in self.searched.items() if not get_condition(entry)}
        conditional_names = [name for name in self.searched if name not in unconditional]
        for values in itertools.product(*unconditional.values()):
            yield from self._expand(
                self.fixed | dict(zip(unconditional, values, strict=True)), conditional_names
            )

    def find_nearest(self, values: Mapping[str, Value]) -> Params:
        """The parameters nearest to `values`, in which "KEY" stands for each absent "KEY/HEAD"."""
        return self.draw(
            lambda name: _find_nearest_value(
                self.searched[name], values.get(name, values.get(name.partition("/")[0]))
            )
        )

    def to_trial_config(self, params: Params) -> TrialConfig:
        if self._config.train:
            return TrialConfig(branches=(), loss_weights=(), build_arguments=_to_arguments(params))
        baseline = self._config.baseline if self._config.search.sampler == "grid" else None
        baseline = baseline if isinstance(baseline, BaselineConfig) else BaselineConfig()

        def make_layers(key: str, suffix: str, baseline_layers: tuple[Layer, ...]) -> tuple[Layer, ...]:
            width, depth = (params.get(name + suffix) for name in LAYER_LIST_KEYS[key])
            widths: Any = params.get(key + suffix) if key in self._config.typed_keys else None
            widths = (
                [width] * (depth if width and isinstance(depth, int) else 0) if widths is None else widths
            )
            activation_name = f"activation{suffix}" if f"activation{suffix}" in params else "activation"
            activations = [params.get(activation_name, "relu")] * len(widths)
            if activation_name == "activation" and self.fixed.get("activation") == baseline.activation:
                activations[: len(baseline_layers)] = [layer.activation for layer in baseline_layers]
            return tuple(
                Layer.model_validate({"width": width, "activation": activation})
                for width, activation in zip(widths, activations, strict=False)
            )

        branches = tuple(
            make_layers("branches", f"/{head}", baseline.branches.get(head, ()))
            for head in self._config.heads
        )
        return self._make_trial_config(params, make_layers("trunk", "", baseline.trunk), branches)

    def get_baseline(self) -> tuple[Params, TrialConfig] | None:
        """The baseline's parameters need not lie inside the distributions."""
        baseline = self._config.baseline
        if baseline is None:
            return None
        if isinstance(baseline, dict):
            params = self._override(baseline)
            return params, self.to_trial_config(params)
        values = baseline.model_dump(include={*TrainingConfig.model_fields, *(baseline.model_extra or ())})
        branches = {head: baseline.branches.get(head, ()) for head in self._config.heads}
        values |= self._describe_layers("trunk", "", baseline.trunk)
        for head, layers in branches.items():
            values |= self._describe_layers("branches", f"/{head}", layers)
            values[f"loss_weights/{head}"] = baseline.loss_weights.get(head, 1.0)
        params = self._override(values)
        return params, self._make_trial_config(params, baseline.trunk, tuple(branches.values()))

    def _is_active(self, name: str, params: Params) -> bool:
        condition = get_condition(self.distributions[name])
        return all(params.get(parent) in values for parent, values in condition.items())

    def _expand(self, params: Params, names: list[str]) -> Iterator[Params]:
        if not names:
            yield params
        elif not self._is_active(names[0], params):
            yield from self._expand(params, names[1:])
        else:
            for value in get_grid(self.searched[names[0]]):
                yield from self._expand(params | {names[0]: value}, names[1:])

    def _override(self, values: Mapping[str, Value]) -> Params:
        params: Params = {}
        for name, distribution in self.distributions.items():
            if self._is_active(name, params):
                params[name] = values.get(name, _find_nearest_value(distribution, None))
        return params

    def _describe_layers(self, key: str, suffix: str, layers: tuple[Layer, ...]) -> Params:
        width_key, depth_key = LAYER_LIST_KEYS[key]
        widths = tuple(layer.width for layer in layers)
        params: Params = {depth_key + suffix: len(layers)}
        if key in self._config.typed_keys:
            params[key + suffix] = widths
        if layers:
            params[width_key + suffix] = max(widths)
        if layers and suffix:
            params[f"activation{suffix}"] = layers[0].activation
        return params

    def _make_trial_config(
        self, params: Params, trunk: tuple[Layer, ...], branches: tuple[tuple[Layer, ...], ...]
    ) -> TrialConfig:
        weights: list[Any] = [params.get(f"loss_weights/{head}", 1.0) for head in self._config.heads]
        if not any(weights):
            weights = [1.0] * len(weights)
        return TrialConfig.model_validate(
            {key: params[key] for key in TrainingConfig.model_fields if key in params}
            | {
                "trunk": trunk,
                "branches": branches,
                "loss_weights": [round(weight / sum(weights), 10) for weight in weights],
                "build_arguments": _nest_by_head(_to_arguments(params)) if self._config.model else {},
            }
        )


def format_value(value: Value) -> Any:
    """A scalar for Optuna and for CSV files: a list of widths becomes a string such as "[64, 32]"."""
    return str(list(value)) if isinstance(value, tuple) else value


def _to_arguments(params: Params) -> dict[str, Any]:
    return {name: list(value) if isinstance(value, tuple) else value for name, value in params.items()}


def _nest_by_head(arguments: dict[str, Any]) -> dict[str, Any]:
    nested: dict[str, Any] = {}
    for name, value in arguments.items():
        key, _, head = name.partition("/")
        if not head:
            nested[key] = value
        elif key in LAYER_LIST_KEYS["branches"]:
            nested.setdefault(key, {})[head] = value
    return nested


def _find_nearest_value(distribution: Distribution, target: Value | None) -> Value:
    choices: Any = get_choices(distribution)
    if isinstance(distribution, Range) and choices is None:
        is_number = isinstance(target, int | float)
        return distribution.round_value(target) if is_number else distribution.get_quantile(0.5)  # type: ignore[arg-type]
    if isinstance(target, int | float) and all(isinstance(choice, int | float) for choice in choices):
        return min(choices, key=lambda choice: abs(choice - target))
    return target if target is not None and target in choices else choices[0]
