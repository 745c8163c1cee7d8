"""The default space and the initial trials. Both depend only on the table's size and the time."""

import math
from typing import Any

import numpy as np

from paretune.config.distributions import LAYER_LIST_KEYS, Distribution, Range, get_choices
from paretune.config.schema import BaselineConfig, Config, HeadConfig, ResolvedConfig
from paretune.config.search_space import Params, SearchSpace
from paretune.config.trial_config import Layer, TrainingConfig, Value
from paretune.data.problem import Problem
from paretune.search.problem_size import ProblemSize, choose_search_row_count, measure_problem
from paretune.search.small_networks import (
    has_narrow_trunk,
    has_size_cost,
    make_small_presets,
    sweep_loss_weights,
    widen_ranges,
)

Preset = dict[str, Value]  # one value for each key, shared by all heads

_MAX_HEADS_WITH_BRANCHES = 4
_TEXT_STEP_COUNT = 600
_SAMPLE_SIZE = 16
_TEXT_KEYS = ("text_encoder", "vocabulary")
_NETWORK_KEYS = ("trunk_width", "trunk_depth", "branch_width", "branch_depth", "activation", "dropout")


def resolve_config(
    config: Config, problem: Problem | None, seconds: float
) -> tuple[ResolvedConfig, list[Params]]:
    """The config that a new run stores, and its initial trials. `problem` is None for a script."""
    if problem is None:
        return ResolvedConfig.model_construct(**dict(config)), []
    size = measure_problem(problem.dataset, seconds)
    resolved, initial_params = fill_default_space(problem.config, size)
    space, rng = SearchSpace(resolved), np.random.default_rng(0)
    typical_params = initial_params or [space.sample(rng) for _ in range(_SAMPLE_SIZE)]
    row_count = choose_search_row_count(resolved, size, list(map(space.to_trial_config, typical_params)))
    if row_count and resolved.search.rows is None:
        resolved = resolved.model_copy(
            update={"search": resolved.search.model_copy(update={"rows": row_count})}
        )
    return resolved, initial_params


def fill_default_space(config: Config, size: ProblemSize) -> tuple[ResolvedConfig, list[Params]]:
    """Fills in the entries that the user omitted, and returns the initial trials' parameters too."""
    defaults, presets = _make_text_defaults(size) if size.text_count else _make_table_defaults(size)
    if config.model and size.text_count:  # a custom model receives token sequences
        presets = [preset | {"text_encoder": "lstm"} for preset in presets]
    is_size_constrained = not config.model and (has_size_cost(config) or has_narrow_trunk(config))
    if is_size_constrained:
        defaults = widen_ranges(defaults, config)
    if config.baseline and config.search.sampler == "grid":
        config = _inherit_from_baseline(config, config.baseline, set(defaults))
    replaced_keys = [
        key
        for name in LAYER_LIST_KEYS
        if name in config.space and not config.model
        for key in LAYER_LIST_KEYS[name]
    ]
    fixed_keys = set(defaults) if config.search.sampler == "grid" else _get_fixed_keys(config, size)
    filled = {
        key: presets[0][key] if key in fixed_keys else distribution
        for key, distribution in defaults.items()
        if key not in replaced_keys
    }
    resolved = ResolvedConfig.model_construct(**dict(config)).model_copy(
        update={"space": filled | config.space}
    )
    has_searched_default = any(
        isinstance(distribution, list | Range)
        for key, distribution in filled.items()
        if key not in config.space
    )
    space, sampler = SearchSpace(resolved), config.search.sampler
    if is_size_constrained:
        presets = _add_small_presets(presets, config, space)
    elif "loss_weights" in config.space or any(head.loss_weights for head in config.heads.values()):
        presets += sweep_loss_weights(space, presets[0])
    if not has_searched_default:
        sweep = sweep_loss_weights(space, presets[0]) if sampler not in ("grid", "random") else []
        presets = [presets[0], *sweep] if sweep else []
    if not presets or sampler == "custom":
        return resolved, []
    return resolved, [space.find_nearest(preset) for preset in _vary_custom_keys(presets, config)]


def _add_small_presets(presets: list[Preset], config: Config, space: SearchSpace) -> list[Preset]:
    """Heads compete in a tiny network, so that is where the loss weights are swept."""
    epochs: list[Any] = sorted({preset["epochs"] for preset in presets})
    tiny, small = make_small_presets(presets[0], epochs[max(len(epochs) - 2, 0)])
    sweep = sweep_loss_weights(space, tiny)
    if has_narrow_trunk(config):
        return [tiny, *sweep, *(preset | {"dropout": 0.0} for preset in presets)]
    return [presets[0], tiny, small, *presets[1:3], *sweep, *presets[3:]]


def _get_fixed_keys(config: Config, size: ProblemSize) -> set[str]:
    """The keys that would have no effect, or that belong to the built-in network alone."""
    space = config.space
    keys = {*_NETWORK_KEYS, "embedding_width", *_TEXT_KEYS} if config.model else set()
    keys |= {"loss_weights", "loss_balance"} if size.head_count == 1 else set()
    keys |= {"loss_balance"} if "loss_weights" in space else set()
    keys |= {"trunk_width"} if space.get("trunk_depth") == 0 else set()
    keys |= {"activation"} if space.get("trunk_depth") == space.get("branch_depth") == 0 else set()
    return keys | (set() if size.has_numbers else {"numeric_encoding"})


def _inherit_from_baseline(config: Config, baseline: BaselineConfig, keys: set[str]) -> Config:
    """Under the grid sampler, every omitted entry is fixed at the baseline's value."""

    def describe_layers(key: str, layers: tuple[Layer, ...], user_keys: set[str]) -> dict[str, Any]:
        width_key, depth_key = LAYER_LIST_KEYS[key]
        widths = tuple(layer.width for layer in layers)
        if key in user_keys and not config.model:
            return {}
        if len(set(widths)) > 1 and not (config.model or user_keys & {width_key, depth_key}):
            return {key: [widths]}
        return {depth_key: len(widths)} | ({width_key: max(widths)} if widths else {})

    def inherit_head(name: str, head: HeadConfig) -> HeadConfig:
        user_keys = {*config.space, *head.model_dump(exclude_none=True)}
        values = describe_layers("branches", baseline.branches.get(name, ()), user_keys)
        values["loss_weights"] = baseline.loss_weights.get(name, 1.0)
        return head.model_copy(update={key: value for key, value in values.items() if key not in user_keys})

    space = baseline.model_dump(include=keys & set(TrainingConfig.model_fields))
    space |= describe_layers("trunk", baseline.trunk, set(config.space))
    heads = {name: inherit_head(name, head) for name, head in config.heads.items()}
    return config.model_copy(update={"space": space | config.space, "heads": heads})


def _vary_custom_keys(presets: list[Preset], config: Config) -> list[Preset]:
    """Spreads the keys for which the presets have no value over the presets, as a Latin hypercube."""
    rng, presets = np.random.default_rng(config.search.seed), [dict(preset) for preset in presets]
    for key in [key for key in config.space if key not in presets[0]]:
        distribution, choices = config.space[key], get_choices(config.space[key])
        offset, ranks = rng.random(), rng.permutation(len(presets))
        choices = choices and [choices[index] for index in rng.permutation(len(choices))]
        for index, preset in enumerate(presets):
            # Choices cycle, so that even the first two trials differ.
            fraction = (ranks[index] + offset) / len(presets)
            preset[key] = choices[index % len(choices)] if choices else distribution.get_quantile(fraction)
    return presets


def _make_table_defaults(size: ProblemSize) -> tuple[dict[str, Distribution], list[Preset]]:
    row_count = size.training_row_count
    batch_size = _round_to_power_of_two(math.sqrt(row_count) * 1.5, 16, 1024)
    width = 128 if row_count < 3000 or size.seconds < 500 else 256
    max_epochs = _get_max_epochs(size, width * (size.feature_count + 2 * width + size.unit_count), batch_size)
    long, medium, short, shortest = (max(max_epochs // part, min(max_epochs, 5)) for part in (1, 3, 8, 24))
    has_few_heads = size.head_count <= _MAX_HEADS_WITH_BRANCHES
    fixed: Preset = {"optimizer": "adam", "schedule": "cosine", "batch_size": batch_size}
    fixed |= {"embedding_width": 16} if size.embedding_count else {}
    space: dict[str, Distribution] = {
        "trunk_width": [width // 2, width, width * 2],
        "trunk_depth": Range(min=1, max=4),
        "branch_width": width // 2,
        "branch_depth": Range(min=0, max=1) if has_few_heads else 0,
        "loss_weights": Range(min=0.3, max=3.0, log=True) if has_few_heads else 1.0,
        "loss_balance": ["fixed", "uncertainty"],
        "learning_rate": Range(min=0.001, max=0.02, log=True),
        "weight_decay": Range(min=0.01, max=5.0, log=True),
        "dropout": [0.0, 0.1, 0.25, 0.5],
        "numeric_encoding": ["piecewise", "robust", "standard", "periodic"],
        "activation": ["relu", "silu"],
        "epochs": list[Value](sorted({long, medium, short, shortest})),
        **fixed,
    }
    # Low-noise tables need long training, and noisy ones need strong regularisation.
    exact = fixed | {"trunk_width": width, "trunk_depth": 3, "branch_width": width // 2, "branch_depth": 0}
    exact |= {"loss_weights": 1.0, "loss_balance": "fixed", "learning_rate": 0.01, "weight_decay": 0.03}
    exact |= {"dropout": 0.0, "numeric_encoding": "piecewise", "activation": "relu", "epochs": long}
    noisy = exact | {"trunk_depth": 2, "dropout": 0.25, "weight_decay": 0.5, "learning_rate": 0.004}
    noisy |= {"epochs": short}
    return space, [
        noisy,
        # The shortest comes early, so that a second worker has a result at once.
        noisy | {"numeric_encoding": "periodic", "dropout": 0.5, "weight_decay": 2.0, "epochs": shortest},
        exact,
        noisy | {"numeric_encoding": "robust", "activation": "silu"},
        noisy | {"numeric_encoding": "standard", "trunk_width": width * 2, "trunk_depth": 3},
        noisy | {"trunk_width": width * 2, "epochs": medium},
        exact | {"numeric_encoding": "standard", "activation": "silu", "weight_decay": 0.1, "epochs": medium},
    ]


def _make_text_defaults(size: ProblemSize) -> tuple[dict[str, Distribution], list[Preset]]:
    space, (preset, *_) = _make_table_defaults(size)
    batch_size = _round_to_power_of_two(math.sqrt(size.training_row_count), 16, 1024)
    sufficient_epochs = max(math.ceil(_TEXT_STEP_COUNT * batch_size / size.training_row_count), 12)
    max_epochs = min(_get_max_epochs(size, 0, batch_size), sufficient_epochs)
    long, medium, short = (max(max_epochs // part, 1) for part in (1, 2, 4))
    fixed: Preset = {"branch_depth": 0, "branch_width": 64, "batch_size": batch_size, "vocabulary": 60_000}
    fixed |= {"lstm_width": 128}
    space |= {
        "trunk_width": [64, 128, 256],
        "trunk_depth": Range(min=0, max=1),
        "dropout": [0.25, 0.5, 0.7],
        "epochs": list[Value](sorted({long, medium, short})),
        # An LSTM costs about twenty times as much as the others.
        "text_encoder": ["tfidf", "pooled", *(["lstm"] if size.seconds >= 1800 else [])],
        "embedding_width": [32, 64],
        **fixed,
    }
    preset |= fixed | {"trunk_depth": 1, "dropout": 0.5, "weight_decay": 0.1, "epochs": medium}
    preset |= {"text_encoder": "tfidf", "embedding_width": 32, "learning_rate": 0.006}
    linear = preset | {"trunk_depth": 0, "dropout": 0.25}
    # Under strong weight decay a linear network converges, as a penalised regression does.
    decayed = linear | {"epochs": long, "learning_rate": 0.015, "weight_decay": 2.0, "embedding_width": 64}
    return space, [
        preset,
        decayed,
        linear,
        decayed | {"weight_decay": 1.0},
        linear | {"epochs": short},
        preset | {"dropout": 0.7, "epochs": long},
    ]


def _get_max_epochs(size: ProblemSize, dense_weight_count: int, batch_size: int) -> int:
    """The epochs that take a fixed fraction of the time."""
    step_seconds = size.estimate_step_seconds(dense_weight_count, batch_size)
    seconds = size.seconds / (50 if size.fold_count > 1 else 12)
    epochs = seconds / (step_seconds * math.ceil(size.training_row_count / batch_size))
    return int(min(max(float(f"{epochs:.2g}"), 1), 2000))


def _round_to_power_of_two(value: float, minimum: int, maximum: int) -> int:
    return min(max(2 ** round(math.log2(value)), minimum), maximum)
